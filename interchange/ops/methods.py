"""The tensor functions as methods and operators of Value."""

from collections.abc import Callable

from interchange import op
from interchange.builder.value import Operand, Value
from interchange.ops import elementwise, linear_algebra


def _reflected(function: Callable[[Operand, Operand], Value]) -> Callable[..., Value]:
    return lambda self, other: function(other, self)


class TensorMethods:
    """The base of Value for type checkers. At run time its members are copied onto Value."""

    __add__ = elementwise.add
    __sub__ = elementwise.sub
    __mul__ = elementwise.mul
    __truediv__ = elementwise.div
    __matmul__ = linear_algebra.matmul
    __neg__ = elementwise.neg
    __radd__ = _reflected(elementwise.add)
    __rsub__ = _reflected(elementwise.sub)
    __rmul__ = _reflected(elementwise.mul)
    __rtruediv__ = _reflected(elementwise.div)
    __gt__ = op.greater
    __ge__ = op.greater_or_equal
    __lt__ = op.less
    __le__ = op.less_or_equal
    __and__ = op.and_
    __or__ = op.or_
    __invert__ = op.not_


for _name, _member in vars(TensorMethods).items():
    if callable(_member):
        setattr(Value, _name, _member)
