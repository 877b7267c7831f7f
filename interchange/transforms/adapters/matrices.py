"""The float matrix that a layer stands for, however its file stores that."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from interchange.errors import ModelError
from interchange.graph.constants import stored_tensor
from interchange.graph.queries import node_label, operator_name
from interchange.operators import traits
from interchange.operators.blocks import bnb4_weights, nbits_weights
from interchange.tensors import Array, numpy_type, onnx_type, to_array


def _widened(x: Array) -> Array:
    return x.astype(np.float64 if onnx_type(x.dtype).is_floating_point() else np.int64)


def _spread(x: Any, like: Array, *, axis: int = 1, block_size: int = 0, **_: Any) -> Any:
    """A scale or a zero point, for each element of `like`."""
    if x is None:
        return 0
    if block_size:
        return x.repeat(block_size, axis).take(range(like.shape[axis]), axis)
    return x.reshape([-1 if at == axis % like.ndim else 1 for at in range(like.ndim)])


def _dequantized(codes: Array, scale: Array, zero: Any = None, **given: Any) -> Any:
    return (codes - _spread(zero, codes, **given)) * _spread(scale, codes, **given)


def _quantized(node: ir.Node) -> Array:
    """As a file that was trained with rounding has it. The zero point gives the type."""
    x, scale, zero, *_ = (*node.inputs, None)
    tensor = stored_tensor(zero) if zero else None
    if not (x and scale and zero) or tensor is None or not tensor.dtype.is_integer():
        raise _unknown(node)
    real = matrix_of(x).astype(np.float32)  # Wider, a tie could round the other way.
    step, offset = (_spread(matrix_of(v), real, **_attributes(node)) for v in (scale, zero))
    codes = np.rint(real / step.astype(np.float32)) + offset
    return np.asarray(codes.clip(tensor.dtype.min, tensor.dtype.max))


def _divided(a: Array, b: Array) -> Any:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _sliced(x: Array, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Array:
    index = [slice(None)] * x.ndim
    for at, axis in enumerate(range(len(starts)) if axes is None else axes):
        step = 1 if steps is None else int(steps[at])
        index[int(axis)] = slice(int(starts[at]), int(ends[at]), step)
    return x[tuple(index)]


def _split(x: Array, split: Any = None, *, axis: int = 0, num_outputs: int) -> list[Array]:
    sizes = [-(-x.shape[axis] // num_outputs)] * num_outputs if split is None else split
    return np.split(x, np.cumsum(sizes, dtype=int)[:-1], axis)


# What exporters and quantisers put between a stored tensor and its layer.
_STEPS: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": _divided,
    "Cast": lambda x, to, **_: _widened(x.astype(numpy_type(to))),
    "Identity": lambda x: x,
    "Transpose": lambda x, perm=None: x.transpose(perm),
    "Reshape": lambda x, shape, **_: x.reshape([int(n) or x.shape[i] for i, n in enumerate(shape)]),
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, tuple(map(int, np.ravel(axes)))),
    "Slice": _sliced,
    "Split": _split,
    "QuantizeLinear": _quantized,
    "DequantizeLinear": _dequantized,
}


def matrix_of(value: ir.Value) -> Array:
    """A constant tensor in float64, or in int64 if it holds integers."""
    if (tensor := stored_tensor(value)) is not None:
        return _widened(to_array(tensor))
    node = value.producer()
    assert node is not None
    if (step := _STEPS.get(node.op_type)) is None:
        raise _unknown(node)
    if step is _quantized:
        return _quantized(node)
    given = _attributes(node) | ({"num_outputs": len(node.outputs)} if step is _split else {})
    found = step(*(x and matrix_of(x) for x in node.inputs), **given)
    return np.asarray(found[value.index() or 0] if isinstance(found, list) else found)


def _attributes(node: ir.Node) -> dict[str, Any]:
    return {name: attribute.value for name, attribute in node.attributes.items()}


def _unknown(node: ir.Node) -> ModelError:
    return ModelError(
        f"An adapter cannot be folded into a weight behind {node_label(node)} "
        f"({operator_name(node)}). Keep the model with its adapters: it runs as it is."
    )


def affine_map(node: ir.Node, x: ir.Value, y: ir.Value) -> tuple[Array, Array]:
    """W and b of `y = x @ W + b`, for a quantised layer without the rounding of its input."""
    matrix, bias = _of_node(node, y)
    read = node.inputs[0]
    while read is not x and read is not None and (step := read.producer()):
        if traits(step).broadcasts and step.inputs[1] is not None:  # It smooths the input.
            operation, constant = _STEPS[step.op_type], matrix_of(step.inputs[1])
            offset = operation(np.zeros(len(matrix)), constant)
            bias = bias + offset @ matrix
            matrix = matrix * (operation(np.ones(len(matrix)), constant) - offset)[:, None]
        read = step.inputs[0]
    return matrix, np.asarray(bias)


def _of_node(node: ir.Node, y: ir.Value) -> tuple[Array, Any]:
    def at(index: int, default: Any = 0.0) -> Any:
        value = node.inputs[index] if index < len(node.inputs) else None
        return default if value is None else matrix_of(value)

    def stored(count: int) -> list[Any]:
        """Packed bytes must stay what they are."""
        pairs = ((value, stored_tensor(value)) for value in node.inputs[1 : 1 + count])
        return [value and matrix_of(value) if x is None else to_array(x) for value, x in pairs]

    given = _attributes(node)
    sizes: dict[str, Any] = {name: given.get(name) for name in ("K", "N", "block_size")}
    match node.op_type:
        case "MatMul":
            return at(1), 0.0
        case "MatMulNBits":
            return nbits_weights(*stored(4), bits=given.get("bits", 4), **sizes), at(5)
        case "MatMulBnb4" if given.get("transB", 1):
            return bnb4_weights(*stored(2), quant_type=given["quant_type"], **sizes).T, 0.0
        case "DynamicQuantizeMatMul":
            return (at(1) - at(3)) * at(2), at(4)
        case "MatMulIntegerToFloat":
            return (at(1) - at(5)) * at(3), at(6)
        case "MatMulInteger" if (scale := _weight_scale(node, y)) is not None:
            return (at(1) - at(3)) * scale, 0.0
        case "Gemm" if given.get("alpha", 1) == 1:
            return at(1).T if given.get("transB") else at(1), at(2) * given.get("beta", 1)
    raise _unknown(node)


def _weight_scale(node: ir.Node, y: ir.Value) -> Array | None:
    """The sums are multiplied by the product of the input's scale and this one."""
    scaling = y.producer()
    for operand in scaling.inputs if scaling else ():
        if operand and (product := operand.producer()) and len(product.inputs) == 2:
            rounding = node.inputs[0].producer() if node.inputs[0] else None
            others = [x for x in product.inputs if x and x.producer() is not rounding]
            if len(others) == 1:
                return matrix_of(others[0])
    return None
