"""The leaves of an expression: inputs, parameters and constants."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike, DTypeLike

from interchange.builder.expression import GradientSlot, Origin, Term, current_prefix
from interchange.builder.known_values import MOST_KNOWN
from interchange.builder.types import Type, is_anonymous
from interchange.builder.value import NamedSize, Operand, Value
from interchange.errors import BuildError, GradientError
from interchange.tensors import Array, Dim, DType, onnx_type, to_array

# A file records in a tensor's doc string whether it is a weight. The 1 is the format's version.
PARAMETER_MARK = "onnxloom:1:parameter"
CONSTANT_MARK = "onnxloom:1:constant"

_USUAL_TYPES: dict[Any, DType] = {
    spelling: np.dtype(scalar)
    for scalar in (np.float32, np.float64, np.int32, np.int64)
    for spelling in (scalar, np.dtype(scalar))
}
# NumPy takes `float` for float64 and, on Windows, `long` for int32.
_OWN_MEANINGS: dict[str, DType] = {
    "float": np.dtype(np.float32),
    str(float): np.dtype(np.float32),
    "long": np.dtype(np.int64),
    "string": np.dtype(object),
}


def input(
    name: str, dtype: DTypeLike, shape: Sequence[Dim], *, requires_grad: bool = False
) -> Value:
    """An input of the model. Each dimension is a size, a name, or None where it is unknown."""
    if not isinstance(name, str) or not name:
        raise BuildError(f"An input's name must be a non-empty string, not {name!r}.")
    if isinstance(shape, str) or not isinstance(shape, Sequence):
        raise BuildError(
            f"The shape of {name!r} must be a list such as ['batch', 8], not {shape!r}."
        )
    sizes = tuple(_checked_size(size, name) for size in shape)
    leaf = Value(Term(Type(as_dtype(dtype), sizes).with_symbols(), Origin.INPUT, name))
    return set_requires_grad(leaf) if requires_grad else leaf


def parameter(array: ArrayLike, name: str | None = None, *, requires_grad: bool = True) -> Value:
    """A weight, stored in the file and trainable unless told otherwise. The array is copied."""
    if not isinstance(name, str | None):
        raise BuildError(f"A parameter's name must be a string, not {name!r}.")
    data = _snapshot(array, None)
    of = Type(data.dtype, data.shape)
    slot = GradientSlot(trainable=requires_grad, requires_grad=requires_grad and of.is_float)
    scoped = name and current_prefix.get() + name
    leaf = slot.owner = Value(Term(of, Origin.INITIALIZER, scoped, stored=data, slot=slot))
    return leaf


def constant(array: ArrayLike, dtype: DTypeLike | None = None) -> Value:
    """A fixed tensor, which `grad` does not take for a weight. Python floats become float32."""
    data = _snapshot(array, None if dtype is None else as_dtype(dtype))
    known = data if data.size <= MOST_KNOWN else None
    of, slot = Type(data.dtype, data.shape), GradientSlot(trainable=False)
    return Value(Term(of, Origin.CONSTANT, stored=data, elements=known, slot=slot))


def set_requires_grad(leaf: Value, requires_grad: bool = True) -> Value:
    """Says whether `backward` collects a gradient here, and whether a stored tensor is a weight."""
    slot = leaf.term.slot
    if requires_grad and not leaf.type.is_float:
        raise GradientError(f"{leaf!r} cannot require a gradient: only floats have one.")
    if requires_grad and slot.owner is None:
        slot.owner = leaf
    slot.requires_grad = requires_grad
    if leaf.term.stored is not None:
        slot.trainable = requires_grad
    return leaf


def as_value(operand: Operand, dtype: DTypeLike | None = None) -> Value:
    """A value as it is, or a number or array as a constant, of `dtype` if that is given."""
    if isinstance(operand, Value):
        return operand
    return as_value(operand.value) if isinstance(operand, NamedSize) else constant(operand, dtype)


def stored_tensor(tensor: ir.TensorProtocol, origin: Origin, name: str | None) -> Value:
    """A tensor of a loaded model as a leaf."""
    slot = GradientSlot({PARAMETER_MARK: True, CONSTANT_MARK: False}.get(tensor.doc_string or ""))
    known = to_array(tensor) if tensor.size <= MOST_KNOWN and not slot.trainable else None
    of = Type(tensor.dtype.numpy(), tuple(tensor.shape.numpy()))
    return Value(Term(of, origin, name, stored=tensor, elements=known, slot=slot))


def as_dtype(dtype: Any) -> DType:
    """A NumPy type from its name, an ONNX element type, or a PyTorch type."""
    if isinstance(dtype, np.dtype | type) and dtype in _USUAL_TYPES:
        return _USUAL_TYPES[dtype]
    try:
        if dtype is None:  # NumPy would take it for float64.
            raise TypeError
        if isinstance(dtype, int):
            return ir.DataType(dtype).numpy()
        name = str(dtype).removeprefix("torch.")
        if name in _OWN_MEANINGS:
            return _OWN_MEANINGS[name]
        given = dtype if name == str(dtype) else name
        return onnx_type(np.dtype(given).newbyteorder("=")).numpy()
    except (TypeError, ValueError):
        raise BuildError(f"{dtype!r} is not an element type; use one such as 'float32'.") from None


def _snapshot(data: Any, dtype: DType | None) -> Array:
    """A private, read-only copy, so that later writes to `data` do not reach the expression."""
    if dtype is not None and dtype in _USUAL_TYPES and _surely_fits(data, dtype):
        copy = np.array(data, dtype)
        copy.flags.writeable = False
        return copy
    if hasattr(data, "detach") and hasattr(data, "cpu"):
        data = _from_torch(data.detach().cpu())
    try:
        array = np.asarray(data)
        if array.dtype == object and not all(isinstance(item, str | bytes) for item in array.flat):
            raise TypeError("it holds neither numbers nor text")
        if dtype is None:
            is_plain_float = array.dtype == np.float64 and not hasattr(data, "dtype")
            dtype = np.dtype(np.float32) if is_plain_float else as_dtype(array.dtype)
        with np.errstate(over="ignore", invalid="ignore"):
            copy = np.array(array, dtype, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        raise BuildError(f"Cannot make a tensor of this {type(data).__name__}: {error}.") from None
    if dtype.kind in "iu" and array.dtype != dtype and not np.array_equal(copy, array):
        raise BuildError(f"{data!r} cannot be held in {dtype}. Cast the other operand instead.")
    copy.flags.writeable = False
    return copy


def _from_torch(tensor: Any) -> Array:
    dtype = as_dtype(tensor.dtype)
    # PyTorch hands NumPy only its own types, but float32 holds every narrower float exactly.
    array: Array = tensor.float().numpy().astype(dtype) if dtype.isbuiltin == 2 else tensor.numpy()
    return array


def _surely_fits(data: Any, dtype: DType) -> bool:
    """Whether `data` is one of the plain numbers or lists of sizes that most constants are."""
    if type(data) in (list, tuple):
        return dtype == np.int64 and all(type(x) is int and abs(x) < 2**63 for x in data)
    return (type(data) is int or (type(data) is float and dtype.kind == "f")) and abs(data) < 2**31


def _checked_size(size: Any, name: str) -> Dim:
    if size is None or isinstance(size, str):
        return None if not size or is_anonymous(size) else str(size)
    if isinstance(size, int | np.integer) and size >= 0:
        return int(size)
    raise BuildError(f"A dimension of {name!r} must be a size, a name or None, not {size!r}.")
