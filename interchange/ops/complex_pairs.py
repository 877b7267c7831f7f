"""Complex numbers, as pairs along the last dimension."""

from interchange.builder import op
from interchange.builder.leaves import as_value
from interchange.builder.sizes import shape_of
from interchange.builder.types import may_be_equal
from interchange.builder.value import Operand, Value
from interchange.errors import BuildError
from interchange.ops.promotion import floats
from interchange.ops.shape import stack

__all__ = ["complex", "imag", "real"]


def complex(real: Operand, imag: Operand) -> Value:
    """Complex numbers as ONNX holds them: pairs along a new last dimension."""
    a, b = floats(real, imag)
    if a.type.shape is None or a.type.shape != b.type.shape:
        a, b = op.expand(a, shape_of(b)), op.expand(b, shape_of(a))
    return stack([a, b], -1)


def real(input: Operand) -> Value:
    """The real parts of the pairs along the last dimension."""
    return _part(input, 0)


def imag(input: Operand) -> Value:
    """The imaginary parts of the pairs along the last dimension."""
    return _part(input, 1)


def _part(input: Operand, index: int) -> Value:
    x = as_value(input)
    if x.type.shape is not None and not may_be_equal(x.type.shape[-1:], (2,)):
        raise BuildError(f"Complex numbers need a last dimension of 2, but got {x.type}.")
    return op.gather(x, index, axis=-1)
