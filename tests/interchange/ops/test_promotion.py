"""The element type of each result, and that both executors can compute in it."""

import itertools

import numpy as np
import pytest

import executor as ex
import interchange as ix
from tests.support.expressions import assert_computes, placeholders

TYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"]
UNARY = (
    "abs neg sign floor ceil round trunc square reciprocal sqrt exp expm1 log1p sin atan sinc "
    "sigmoid relu lgamma deg2rad sum prod amax argmax count_nonzero logical_not isnan tril"
)
BINARY = (
    "add sub mul div pow maximum minimum floor_divide remainder atan2 copysign xlogy eq lt "
    "logical_and"
)


def tensor(dtype, *shape):
    return ix.input("x", dtype, shape)


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        (tensor("float16", 2), 1.5, "float16"),
        (tensor("int32", 2), 1, "int32"),
        (tensor("int32", 2), 1.5, "float32"),
        (tensor("bool", 2), 1, "int64"),
        (tensor("bool", 2), True, "bool"),
        (tensor("int64", 2), tensor("float16", 2), "float16"),
        (tensor("uint8", 2), tensor("int8", 2), "int16"),
        (tensor("float16", 2), tensor("bfloat16", 2), "float32"),
        (tensor("float32", 2), tensor("float64"), "float32"),
        (tensor("int32", 2), tensor("float64"), "float64"),
        (tensor("float32", 2), np.ones(2), "float64"),
        (tensor("float32", 2), np.float64(2), "float32"),
        (tensor("float16", 2), [1.0, 2.0], "float16"),
        (1, 2.0, "float32"),
    ],
)
def test_type_of_a_sum(a, b, expected):
    assert ix.add(a, b).dtype == ix.add(b, a).dtype == np.dtype(expected)


def test_a_python_number_is_not_rounded_on_its_way_to_float64():
    x = ix.constant([0, 1], "float64")
    assert ex.evaluate(x * 0.1 + [0.3, 0])[:].tolist() == [0.3, 0.1]


def test_equal_types_need_no_cast():
    x = ix.input("x", "float32", ["n"])
    model = ix.build({"y": ix.where(x > 0, 2 * x, x / 3).float().sum()})
    assert "Cast" not in {node.op_type for node in model.graph}


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16", "uint16", "int32", "uint32", "int64"])
def test_integers_run_on_both_executors(dtype):
    a, b = np.array([[7, 2], [0, 5]], dtype), np.array([[2, 3], [4, 1]], dtype)
    a = a if dtype.startswith("u") else a * np.array([-1, 1], dtype)
    (x, y), feeds = placeholders([a, b])
    pairs = [
        (x // y, a // b),
        (x % y, a % b),
        (x / y, (a / b).astype(np.float32)),
        (x**2, a**2),
        (y**y % 5, b**b % 5),
        (-x, -a),
        (x @ y, a @ b),
        (x & y, a & b),
        (x.relu(), np.maximum(a, 0)),
        (x.maximum(y), np.maximum(a, b)),
        (x.clamp(1, 4), a.clip(1, 4)),
        (ix.where(x > y, x, y), np.where(a > b, a, b)),
        (x.amin(0), a.min(0)),
        (x.argmax(1), a.argmax(1)),
        (x.cumsum(0), a.cumsum(0, np.int64)),
        (x.tril(), np.tril(a)),
    ]
    assert_computes(*zip(*pairs, strict=True), feeds)


def test_bools_run_on_both_executors():
    a, b = np.array([True, True, False, False]), np.array([True, False, True, False])
    (x, y), feeds = placeholders([a, b])
    found = [x + y, x * y, x < y, x == y, x.minimum(y), ix.where(x, y, True), x.amax(), x.argmin()]
    expected = [a | b, a & b, a < b, a == b, a & b, b | ~a, a.max(), a.argmin()]
    assert_computes(found, expected, feeds)


def test_large_integers_stay_exact():
    a = np.array([3**19, -(2**31) - 1])
    (x,), feeds = placeholders([a])
    assert_computes([x**2, x**2 // -7, x**2 % 10], [a**2, a**2 // -7, a**2 % 10], feeds)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_formulas_are_rounded_once(dtype):
    (x,), feeds = placeholders([np.array([2**-12, 200], np.float32)])
    half = x.to(dtype)
    found = [half.log1p(), half.hypot(half), half.sin()]
    assert {value.dtype for value in found} == {half.dtype}
    exact = [np.log1p(feeds["x0"]), feeds["x0"] * 2**0.5, np.sin(feeds["x0"])]
    assert_computes([value.float() for value in found], exact, feeds, rtol=2**-8, atol=0)


@pytest.mark.peers
@pytest.mark.parametrize("name", UNARY.split())
def test_unary_types_match_pytorch(name):
    import torch

    for dtype in TYPES:
        try:
            theirs = getattr(torch, name)(torch.ones(2, 2, dtype=getattr(torch, dtype)))
        except (RuntimeError, NotImplementedError):
            continue
        assert f"torch.{getattr(ix, name)(tensor(dtype, 2, 2)).dtype}" == str(theirs.dtype), dtype


@pytest.mark.peers
@pytest.mark.parametrize("name", BINARY.split())
def test_binary_types_match_pytorch(name):
    import torch

    types = [getattr(torch, dtype) for dtype in [*TYPES, "bfloat16"]]
    tensors = [torch.ones(shape, dtype=dtype) for dtype in types for shape in ((), (2,))]
    compared = 0
    for a, b in itertools.product(tensors, [*tensors, True, 2, 2.5]):
        try:
            theirs = getattr(torch, name)(a, b)
        except (RuntimeError, NotImplementedError, TypeError):
            continue
        ours = [tensor(x.dtype, *x.shape) if torch.is_tensor(x) else x for x in (a, b)]
        assert f"torch.{getattr(ix, name)(*ours).dtype}" == str(theirs.dtype), (a, b)
        compared += 1
    assert compared >= 300
