"""`cond`, `while_loop` and `scan` against the Python that they stand for."""

import numpy as np
import pytest

import interchange as ix
from tests.support.expressions import assert_computes, placeholders

DATA = np.float32([[1, -2, 3], [0.5, 4, -1]])


@pytest.mark.parametrize("sign", [1, -1])
def test_cond_returns_the_structure_of_the_chosen_branch(sign):
    (x,), feeds = placeholders([DATA * sign])
    result = ix.cond(
        x.sum() > 0,
        lambda v: {"y": v * v, "rest": (x, 1)},
        lambda v: {"rest": [x[:1], 2], "y": -v},
        (x,),
    )
    found = [result["y"], *result["rest"], ix.gradients(result["y"].sum(), x)]
    positive = [DATA**2, DATA, 1, 2 * DATA]
    negative = [DATA, -DATA[:1], 2, -np.ones_like(DATA)]
    assert_computes(found, positive if sign > 0 else negative, feeds)


@pytest.mark.parametrize(("start", "trips"), [(1.5, 4), (200, 0)])
def test_while_loop_runs_until_its_condition_fails(start, trips):
    (x,), feeds = placeholders([np.float32(start)])
    count, y = ix.while_loop(lambda n, v: v < 100, lambda n, v: (n + 1, v * v), (0, x))
    power = 2**trips
    expected = [trips, np.float32(start**power), np.float32(power * start ** (power - 1))]
    assert_computes([count, y, ix.gradients(y, x)], expected, feeds)


def test_while_loop_may_grow_its_state_and_be_cut_short():
    def grow(limit):
        return ix.while_loop(
            lambda v: v[-1] < 30,
            lambda v: ix.cat([v, v[-2:].sum(0, keepdim=True)]),
            ix.constant([1, 1]),
            max_iterations=limit,
        )

    assert_computes([grow(None), grow(2)], [[1, 1, 2, 3, 5, 8, 13, 21, 34], [1, 1, 2, 3]])


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("dim", [0, 1, -1])
def test_scan_stacks_in_the_order_of_its_input(dim, reverse):
    (x,), feeds = placeholders([DATA])
    start = ix.zeros_like(x.sum(dim))
    last, ys = ix.scan(
        lambda total, pair: (total + pair[0], {"sums": total + pair[0], "other": pair[1]}),
        *(start, (x, -x)),
        dim=dim,
        reverse=reverse,
    )
    sums = np.flip(np.flip(DATA, dim).cumsum(dim), dim) if reverse else DATA.cumsum(dim)
    assert_computes([last, ys["sums"], ys["other"]], [DATA.sum(dim), sums, -DATA], feeds)


def test_nested_bodies_read_outer_values_and_weights():
    (x,), feeds = placeholders([DATA])
    w = ix.parameter(2.0)

    def step(_, row):
        return None, ix.cond(row.amax() > 3, lambda: row * w, lambda: row + x.amin())

    _, y = ix.scan(step, None, x)
    y.sum().backward()
    assert_computes([y, w.grad], [np.stack([DATA[0] - 2, DATA[1] * 2]), DATA[1].sum()], feeds)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: ix.cond(x > 0, ix.abs, ix.neg, x), r"one bool, not bool\[2,3\]"),
        (lambda x: ix.cond(True, lambda: x, x.long), r"float32\[2,3\]\) differs from \(int64"),
        (lambda x: ix.cond(True, lambda: x, lambda: (x, x)), r"value differs from \(value, value"),
        (lambda x: ix.cond(True, lambda: None, lambda: None), "must return a value"),
        (lambda x: ix.while_loop(ix.any, ix.Value.long, x), "the types that it takes"),
        (lambda x: ix.while_loop(ix.sum, ix.neg, x), "one bool, not float32"),
        (lambda x: ix.scan(lambda s, row: row, 0.0, x), "a pair"),
        (lambda x: ix.scan(lambda s, row: (row, row), 0.0, x), "same types and shapes"),
        (lambda x: ix.scan(lambda s, rows: (s, s), 0.0, [x, x.T]), "one length"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(ix.BuildError, match=message):
        mistake(ix.constant(DATA))
