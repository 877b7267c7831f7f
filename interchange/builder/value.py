"""The handle through which users hold an expression."""

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

from numpy.typing import ArrayLike

from interchange._lazy import unknown_name
from interchange.builder.expression import Call, Term
from interchange.builder.methods import TensorMethods
from interchange.builder.types import Shape, Type
from interchange.errors import BuildError
from interchange.tensors import DType


class Value(TensorMethods):
    """A lazy tensor: an expression that `build` turns into a model and `evaluate` computes."""

    __slots__ = ("term",)
    __array_ufunc__ = None  # Makes `array + value` call `Value.__radd__`.
    __hash__ = object.__hash__

    def __init__(self, term: Term) -> None:
        self.term = term

    @property
    def type(self) -> Type:
        return self.term.type

    @property
    def name(self) -> str | None:
        """The name of an input or parameter."""
        return self.term.name

    @property
    def dtype(self) -> DType:
        return self.term.type.dtype

    @property
    def shape(self) -> Shape:
        """The size of each dimension: an int, a name, or None where it is unknown.

        A name from here can stand for its size in `reshape`, `zeros` and the like.
        """
        shape = self.term.type.public_shape
        if shape is None:
            raise BuildError(
                f"The rank of {self!r} is only known at run time. Reshape it to give it one."
            )
        return tuple(
            NamedSize(size, self.term, axis) if isinstance(size, str) else size
            for axis, size in enumerate(shape)
        )

    @property
    def ndim(self) -> int:
        return len(self.term.type.shape or self.shape)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise BuildError(
            f"{self!r} is lazy: it has no elements yet. Compute it with `executor.evaluate`, or "
            "branch on it inside the model with `where` or `cond`."
        )

    __bool__ = __int__ = __float__ = __array__ = item = numpy = tolist = _refuse

    if not TYPE_CHECKING:  # Type checkers would take it that every name exists.

        def __getattr__(self, name):
            raise unknown_name("A value", name, lambda: dir(Value))

    def __repr__(self) -> str:
        source = self.term.call.op_type if self.term.call else self.term.origin.name.lower()
        name = f" {self.term.name!r}" if self.term.name else ""
        return f"<Value {self.term.type} from {source}{name}>"


def _on_size(function: Callable[[Any, Any], Any], reflected: bool = False) -> Any:
    def method(self: "NamedSize", other: Any) -> Any:
        if type(other) is str:
            return function(other, str(self)) if reflected else function(str(self), other)
        a, b = (x.value if isinstance(x, NamedSize) else x for x in (self, other))
        return function(b, a) if reflected else function(a, b)

    return method


class NamedSize(str):
    """The name of a dynamic dimension, which knows whose it is. Arithmetic on it gives a value."""

    term: Term
    axis: int

    def __new__(cls, name: str, term: Term, axis: int) -> "NamedSize":
        self = super().__new__(cls, name)
        self.term, self.axis = term, axis
        return self

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)

    @property
    def value(self) -> "int | Value":
        return Value(self.term).size(self.axis)

    __add__, __radd__ = _on_size(operator.add), _on_size(operator.add, True)
    __sub__, __rsub__ = _on_size(operator.sub), _on_size(operator.sub, True)
    __mul__, __rmul__ = _on_size(operator.mul), _on_size(operator.mul, True)
    __truediv__, __rtruediv__ = _on_size(operator.truediv), _on_size(operator.truediv, True)
    __floordiv__, __pow__ = _on_size(operator.floordiv), _on_size(operator.pow)


Operand: TypeAlias = Value | ArrayLike


def producer(value: Value) -> Call:
    """The call that a value has just come from."""
    assert value.term.call is not None
    return value.term.call
