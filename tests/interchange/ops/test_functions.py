"""Every row of the table against NumPy and SciPy, finite differences, and PyTorch."""

import inspect

import numpy as np
import pytest

import executor as ex
import interchange as ix
from interchange.builder.types import may_be_equal
from tests.support.expressions import (
    EVERY_ROW,
    IN_PYTORCH,
    TOLERANCES,
    assert_computes,
    placeholders,
)


def summed_gradients(y, inputs, weights):
    """The gradient of `sum(y * weights)` for each input, with zeros where there is none."""
    for x in inputs:
        x.requires_grad = x.type.is_float
    if y.requires_grad:
        y.backward(weights)
    return [ix.zeros_like(x) if x.grad is None else x.grad for x in inputs if x.type.is_float]


def test_each_function_of_a_tensor_is_a_method_too():
    functions = {name: f for name in ix.__all__ if inspect.isfunction(f := getattr(ix, name))}
    others = {
        name
        for name, function in functions.items()
        if next(iter(inspect.signature(function).parameters), None) == "input"
        and function.__module__.startswith("interchange.ops")
        and getattr(ix.Value, name, None) is not function
    }
    properties = {"real", "imag", "unfold"}  # As in PyTorch, the method unfold is another function.
    assert others == properties | {f"{n}_like" for n in ("full", "ones", "rand", "randn", "zeros")}


@pytest.mark.parametrize(("dtype", "dynamic"), [("float32", True), ("float64", False)])
@pytest.mark.parametrize("row", EVERY_ROW)
def test_values_match_numpy(row, dtype, dynamic):
    inputs, feeds = placeholders(row.typed(dtype), dynamic=dynamic)
    y = row.function(ix, *inputs)
    expected = np.asarray(row.expected(*row.arrays))
    expected = expected.astype(dtype) if expected.dtype.kind == "f" else expected
    assert y.ndim == expected.ndim
    assert may_be_equal(y.shape, expected.shape)
    assert_computes(y, expected, feeds, **TOLERANCES[dtype])


@pytest.mark.parametrize(
    "row", [p for p in EVERY_ROW if p.values[0].expected(*p.values[0].arrays).dtype.kind == "f"]
)
def test_gradients_match_finite_differences(row):
    rng = np.random.default_rng(1)
    inputs, feeds = placeholders(row.arrays)
    weights = rng.normal(size=np.shape(row.expected(*row.arrays)))
    found = ex.evaluate(summed_gradients(row.function(ix, *inputs), inputs, weights), feeds)
    positions = [index for index, x in enumerate(row.arrays) if x.dtype.kind == "f"]
    for position, gradient in zip(positions, found, strict=True):
        direction = rng.normal(size=gradient.shape)

        def loss(step, position=position, direction=direction):
            moved = list(row.arrays)
            moved[position] = moved[position] + step * direction
            return np.sum(row.expected(*moved) * weights)

        expected = (loss(1e-6) - loss(-1e-6)) / 2e-6
        assert np.sum(gradient * direction) == pytest.approx(expected, rel=1e-6, abs=1e-7)


@pytest.mark.peers
@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("row", IN_PYTORCH)
def test_values_and_gradients_match_pytorch(row, dtype):
    import torch

    arrays = row.typed(dtype)
    tensors = [torch.tensor(x, requires_grad=x.dtype.kind == "f") for x in arrays]
    theirs = row.function(torch, *tensors)
    inputs, feeds = placeholders(arrays)
    ours, expected = [row.function(ix, *inputs)], [theirs.detach().numpy()]
    # PyTorch has no derivative of floor_divide, and that of digamma is off by 5e-10. Finite
    # differences and SciPy judge those.
    made_by = type(theirs.grad_fn).__name__
    if theirs.requires_grad and not made_by.startswith(("NotImplemented", "Digamma")):
        weights = np.random.default_rng(1).normal(size=theirs.shape).astype(dtype)
        floats = [x for x in tensors if x.requires_grad]
        found = torch.autograd.grad(theirs, floats, torch.tensor(weights), materialize_grads=True)
        ours += summed_gradients(ours[0], inputs, weights)
        expected += [gradient.numpy() for gradient in found]
    assert_computes(ours, expected, feeds, **TOLERANCES[dtype])


@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.parametrize("shape", [(2, 1, 3), (1, 1, 3), (2, 2, 3)])
def test_squeeze_looks_at_dynamic_sizes_if_no_fixed_one_is_1(shape, backend):
    x, array = ix.input("x", "float64", ["a", None, 3]), np.arange(np.prod(shape)).reshape(shape)
    y = x.squeeze()
    found = ex.evaluate([y, ix.gradients(y.square().sum(), x)], {x: 1.0 * array}, backend)
    assert [each.tolist() for each in found] == [array.squeeze().tolist(), (2 * array).tolist()]


@pytest.mark.parametrize("function", [ix.max, ix.min])
def test_an_extreme_of_all_elements_heeds_keepdim(function):
    assert function(ix.ones(2, 3), keepdim=True).shape == (1, 1)
