"""The shapes that the builder works out without onnx, or where onnx gives up."""

from itertools import product

import numpy as np
import onnx
import pytest

import executor as ex
import interchange as ix
from interchange import op
from tests.support.expressions import assert_computes

X = np.arange(6, dtype=np.float32).reshape(2, 3)
x = ix.input("x", "float32", ["n", 3])


def test_slices_have_numpys_sizes():
    bounds = [-(2**63), -7, -2, 0, 1, 5, 2**63 - 1]
    wide = ix.input("wide", "float32", ["n", 5])
    for start, end, step in product(bounds, bounds, [1, 2, 9]):
        length = len(np.arange(5)[start:end:step])
        assert op.slice(wide, [start], [end], [-1], [step]).shape == ("n", length)
    assert op.slice(wide, [1, 1], [2, 3], [0, 1]).shape == (None, 2)


def test_concatenations_add_up_their_sizes():
    assert op.concat(x, x[:, 1:], x, axis=-1).shape == ("n", 8)
    assert op.concat(x, x, axis=0).shape == (None, 3)
    assert op.concat(x, X, axis=1).shape == (2, 6)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: op.concat(x, x.double(), axis=0),
        lambda: op.concat(x, x, axis=2),
        lambda: op.concat(x, x[0], axis=0),
        lambda: op.slice(x, [0], [1], [2]),
        lambda: op.slice(x, [0], [1, 2], [1]),
        lambda: op.slice(x, [0], [1], [1], [0]),
        lambda: op.slice(x, ix.constant([0], "int32"), ix.constant([1]), [1]),
    ],
)
def test_onnx_still_judges_mistakes(mistake):
    with pytest.raises(ix.BuildError, match=r"float32\[n,3\]"):
        mistake()


def appended_twice(element):
    def append(_, going, sequence):
        return [going, op.sequence_insert(sequence, element)]

    return op.loop(2, True, op.sequence_empty(), body=append)[0]


def test_a_tensor_from_a_sequence_has_the_rank_that_the_checker_needs():
    rows = op.split_to_sequence(x, keepdims=0)
    (either,) = op.if_(
        x.sum() > 0, then_branch=lambda: appended_twice(x[1]), else_branch=lambda: rows
    )
    found = [
        op.sequence_at(rows, 1),
        op.sequence_at(op.split_to_sequence(x), 1),
        op.sequence_at(op.sequence_erase(op.sequence_construct(x, -x), 0), 0),
        op.concat_from_sequence(op.sequence_map(rows, x[0], body=op.add)[0], axis=0),
        op.concat_from_sequence(appended_twice(x), axis=0, new_axis=1),
        op.sequence_at(either, 0),
    ]
    expected = [X[1], X[1:], -X, (X + X[0]).ravel(), np.stack([X, X]), X[1]]
    assert [value.ndim for value in found] == [array.ndim for array in expected]
    assert_computes(found, expected, {"x": X})


def test_a_sequence_of_mixed_ranks_promises_none():
    mixed = op.sequence_insert(appended_twice(x), x[0])
    assert op.sequence_at(mixed, 0).type.shape is None


def unsized(name, rank, dtype="float32"):
    return ix.input(name, dtype, [None] * rank)


def test_operators_that_settle_their_rank_pass_the_checker_without_any_size():
    image, filters = unsized("image", 4, "uint8"), unsized("filters", 4, "uint8")
    q, past = unsized("q", 3), unsized("past", 4)
    found = [
        op.conv_integer(image, filters),
        op.q_linear_conv(image, 1.0, 0, filters, 1.0, 0, 1.0, np.uint8(0)),
        *op.attention(q, q, q, None, past, past, q_num_heads=2, kv_num_heads=2, outputs=4),
    ]
    assert [value.ndim for value in found] == [4, 4, 3, 4, 4, 4]
    model = ix.build({f"y{index}": value for index, value in enumerate(found)}, opset=23)
    onnx.checker.check_model(ix.to_proto(model), full_check=True)


def test_an_output_of_unknown_rank_runs_and_a_reshape_satisfies_the_checker():
    model = ix.to_proto(ix.build({"y": x.squeeze()}))
    for backend in ("reference", "cpu"):
        session = ex.Session(model, backend)
        assert [session.run({"x": rows})["y"].shape for rows in (X, X[:1])] == [(2, 3), (3,)]
    with pytest.raises(onnx.checker.ValidationError, match="'shape'"):
        onnx.checker.check_model(model)
    assert_computes(x.squeeze().reshape(-1, 3), X, {"x": X})
