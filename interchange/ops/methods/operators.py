"""Python's operators on values."""

from collections.abc import Callable, Iterator, Sequence
from numbers import Number
from typing import Any

from interchange.builder.methods import value_methods
from interchange.builder.value import Operand, Value
from interchange.errors import BuildError
from interchange.ops import indexing, linear_algebra
from interchange.ops.elementwise import arithmetic, comparison


def _reflected(function: Callable[[Operand, Operand], Value]) -> Callable[[Any, Operand], Value]:
    return lambda self, other: function(other, self)


def _equality(function: Callable[[Operand, Operand], Value]) -> Callable[[Any, Any], Any]:
    def compare(self: Any, other: Any) -> Any:
        is_operand = hasattr(other, "__array__") or isinstance(other, Number | Sequence)
        return function(self, other) if is_operand else NotImplemented

    return compare


@value_methods
class Operators:
    """Arithmetic, comparison, indexing and iteration."""

    __abs__ = arithmetic.abs
    __add__ = arithmetic.add
    __and__ = comparison.bitwise_and
    __eq__ = _equality(comparison.eq)
    __floordiv__ = arithmetic.floor_divide
    __ge__ = comparison.ge
    __getitem__ = indexing.getitem
    __gt__ = comparison.gt
    __invert__ = comparison.bitwise_not
    __le__ = comparison.le
    __lt__ = comparison.lt
    __matmul__ = linear_algebra.matmul
    __mod__ = arithmetic.remainder
    __mul__ = arithmetic.mul
    __ne__ = _equality(comparison.ne)
    __neg__ = arithmetic.neg
    __or__ = comparison.bitwise_or
    __pos__ = arithmetic.positive
    __pow__ = arithmetic.pow
    __sub__ = arithmetic.sub
    __truediv__ = arithmetic.div
    __xor__ = comparison.bitwise_xor
    __radd__ = _reflected(arithmetic.add)
    __rand__ = _reflected(comparison.bitwise_and)
    __rfloordiv__ = _reflected(arithmetic.floor_divide)
    __rmatmul__ = _reflected(linear_algebra.matmul)
    __rmod__ = _reflected(arithmetic.remainder)
    __rmul__ = _reflected(arithmetic.mul)
    __ror__ = _reflected(comparison.bitwise_or)
    __rpow__ = _reflected(arithmetic.pow)
    __rsub__ = _reflected(arithmetic.sub)
    __rtruediv__ = _reflected(arithmetic.div)
    __rxor__ = _reflected(comparison.bitwise_xor)

    def __len__(self: Any) -> int:
        if not self.shape or not isinstance(length := self.shape[0], int):
            raise BuildError(f"{self!r} has no fixed length. Use `.size(0)`, or `scan` over it.")
        return length

    def __iter__(self: Any) -> Iterator[Value]:
        return (self[index] for index in range(len(self)))
