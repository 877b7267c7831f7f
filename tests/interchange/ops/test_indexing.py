"""Indexing and assignment against NumPy, and sizes that are only known at run time."""

import numpy as np
import pytest

import executor as ex
import interchange as ix
from interchange.builder.types import may_be_equal
from tests.support.expressions import assert_computes, placeholders

DATA = np.arange(120, dtype=np.float32).reshape(2, 3, 4, 5)


def random_key(rng):
    def bound():
        return None if rng.random() < 0.3 else int(rng.integers(-7, 8))

    items = [
        lambda: int(rng.integers(-2, 2)),
        lambda: slice(bound(), bound(), rng.choice([None, 1, 2, -1, -3])),
        lambda: slice(None),
        lambda: None,
        lambda: ...,
        lambda: rng.integers(-2, 2, [(2,), (3, 1), (1,)][rng.integers(3)]),
        lambda: rng.random([(2,), (5,), (3, 4), (), (4, 5)][rng.integers(5)]) < 0.6,
    ]
    return tuple(items[rng.integers(len(items))]() for _ in range(rng.integers(5)))


def valid_keys(seed, count):
    rng, keys = np.random.default_rng(seed), []
    while len(keys) < count:
        key = random_key(rng)
        try:
            DATA[key]
        except IndexError:
            continue
        keys.append(key)
    return keys


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_random_keys_match_numpy(seed, dynamic):
    (x,), feeds = placeholders([DATA], dynamic=dynamic)
    keys = valid_keys(seed, 80)
    found = [x[key] for key in keys]
    for key, value in zip(keys, found, strict=True):
        assert may_be_equal(value.shape, DATA[key].shape), key
    assert_computes(found, [DATA[key] for key in keys], feeds)


def test_assignment_matches_numpy():
    (x,), feeds = placeholders([DATA])
    found, expected = [], []
    for key in valid_keys(3, 40):
        found.append(x.clone())
        expected.append(DATA.copy())
        found[-1][key] = -x[key] - 1
        expected[-1][key] = -DATA[key] - 1
    assert_computes([x, *found], [DATA, *expected], feeds)


def test_assignment_broadcasts_and_routes_the_gradient():
    x, row = ix.parameter(np.ones((2, 3), np.float32)), ix.parameter([5.0, 6.0])
    y = x * 2
    y[:, 1:] = row
    y.sum().backward()
    expected = np.float32([[2, 5, 6]] * 2), np.float32([[2, 0, 0]] * 2), np.float32([2, 2])
    assert_computes([y, x.grad, row.grad], expected)


def test_indices_and_bounds_may_be_values():
    (x, n, ids), feeds = placeholders([DATA, np.int32(2), np.int32([1, 0, 1])])
    found = [x[:, n], x[..., n - 1 : -n], x[:, :, n::-1], x[ids, n], x[:, : x.size(0)]]
    expected = [DATA[:, 2], DATA[..., 1:-2], DATA[:, :, 2::-1], DATA[[1, 0, 1], 2], DATA[:, :2]]
    assert_computes(found, expected, feeds)


def test_an_unknown_rank_is_no_obstacle():
    (x,), feeds = placeholders([DATA[:1]])
    y = ix.op.squeeze(ix.op.slice(x, [0], [1], [0])[:, :])
    assert y.type.shape is None
    found = [y[1, ..., None, -1], (y * 2).expm1().sum(-1).isinf(), y.flatten(), y.softmax(0)[0]]
    data = DATA[0]
    with np.errstate(over="ignore"):
        overflows = np.isinf(np.expm1(data * 2).sum(-1))
    expected = [data[1, ..., None, -1], overflows, data.ravel(), np.full((4, 5), np.exp(-40))]
    for result, wanted in zip(ex.evaluate(found, feeds), expected, strict=True):
        np.testing.assert_allclose(result, wanted, rtol=1e-5)


@pytest.mark.parametrize("batch", [0, 1, 3])
def test_the_names_in_a_shape_stand_for_its_sizes(batch):
    x = ix.input("x", "float32", ["batch", "time", 4])
    data = np.ones((batch, 2, 4), np.float32)
    assert (x.shape, x.ndim, x.dim(), x.size(-1)) == (("batch", "time", 4), 3, 3, 4)
    rows, steps, _ = x.shape
    found = [
        x.reshape(rows * steps, 4),
        x.reshape("time", "batch", 4),
        x.flatten(1),
        ix.zeros(rows, 2 * steps + 1),
        ix.full(x.shape[1:], 7),
        ix.arange(steps) / steps,
        ix.eye(steps),
        ix.constant([1.0]).expand(rows, steps),
        x.numel(),
    ]
    expected = [
        data.reshape(batch * 2, 4),
        data.reshape(2, batch, 4),
        data.reshape(batch, 8),
        np.zeros((batch, 5), np.float32),
        np.full((2, 4), 7),
        np.float32([0, 0.5]),
        np.eye(2, dtype=np.float32),
        data[..., 0],
        data.size,
    ]
    assert found[1].shape == ("time", "batch", 4)
    assert_computes(found, expected, {"x": data})


def test_a_fixed_first_dimension_can_be_unpacked():
    x = ix.constant(DATA)
    first, second = x
    assert (len(x), x.numel()) == (2, 120)
    assert_computes([first, second, *x.split(2, -1)], [*DATA, *np.split(DATA, [2, 4], -1)])


def test_scalars_accept_dimension_0():
    x = ix.constant(2.0)
    found = [x.sum(0), x.softmax(-1), x.cumsum(0), x.squeeze(0), x.flatten(), x.argmax(0), x.t()]
    two = np.float32(2)
    assert_computes(found, [two, two / 2, two, two, two[None], 0, two])


def test_padding_row_gets_no_gradient():
    table = ix.parameter(np.ones((3, 1), np.float32))
    ix.embedding([0, 2, 2, 1], table, padding_idx=-2).sum().backward()
    assert_computes(table.grad, np.float32([[1], [0], [2]]))


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_one_hot_refuses_a_class_that_is_too_large_at_run_time(backend):
    (ids,), feeds = placeholders([np.array([0, 3])])
    with pytest.raises(ix.ExecutionError):
        ex.evaluate(ix.one_hot(ids, 3), feeds, backend)
