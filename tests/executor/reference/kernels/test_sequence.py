"""Sequences and optionals."""

import numpy as np
import pytest

import interchange as ix
from tests.support.draws import assert_as_onnxruntime, compute, draws, ints
from tests.support.graphs import parse
from tests.support.nodes import run_reference


def test_sequences_agree_with_onnxruntime():
    model = parse("""g (float[n,2] x, float[1,2] extra, int64 put, int64 drop, int64 pick)
        => (float[?,?] joined, float[?,?,?] stacked, float[?,?] picked, int64 length) {
        rows = SplitToSequence(x)
        more = SequenceInsert(rows, extra, put)
        fewer = SequenceErase(more, drop)
        mapped = SequenceMap(fewer, rows, extra)
            <body = f (float[1,2] a, float[1,2] b, float[1,2] c)
            => (float[1,2] d) { d = Sum(a, b, b, c) }>
        joined = ConcatFromSequence<axis = -1>(mapped)
        stacked = ConcatFromSequence<axis = 1, new_axis = 1>(more)
        picked = SequenceAt(fewer, pick)
        length = SequenceLength(rows)
    }""")
    for draw in draws(15):
        n = draw.integer(1, 4)
        feeds = {"x": draw.array((n, 2)), "extra": draw.array((1, 2))}
        bounds = {"put": (-n, n), "drop": (-n - 1, n), "pick": (-n, n - 1)}
        assert_as_onnxruntime(
            model, feeds | {name: draw.whole((), *b) for name, b in bounds.items()}
        )


def test_split_to_sequence_agrees_with_onnxruntime():
    for draw in draws(20):
        x = draw.array(draw.shape(1, empty=False))
        axis = draw.axis(x.ndim)
        draw.check("SplitToSequence", x, axis=axis, keepdims=draw.flag())
        split = draw.choice(draw.whole((), 1, 4), ints(1, x.shape[axis] - 1))
        draw.check("SplitToSequence", x, split, axis=axis)


@pytest.mark.parametrize("call", ["SequenceAt(items, at)", "SequenceErase(items, at)"])
@pytest.mark.parametrize("at", [2, -3])
def test_a_position_out_of_range_is_an_error(call, at):
    model = parse(f"g (float x, int64 at) => (y) {{ items = SequenceConstruct(x, x) y = {call} }}")
    with pytest.raises(ix.Error, match=f"position {at} is out of range"):
        run_reference(model, {"x": np.float32(1), "at": np.int64(at)})


def test_an_empty_optional_has_no_element():
    assert not compute("OptionalHasElement")
    model = parse("g (optional(float) x) => (float y) { y = OptionalGetElement(x) }")
    with pytest.raises(ix.Error, match="empty"):
        run_reference(model, {"x": None})
