"""The handle through which users hold an expression."""

from typing import TYPE_CHECKING, TypeAlias

from numpy.typing import ArrayLike

from interchange.builder.expression import Term
from interchange.builder.types import Shape, Type
from interchange.errors import BuildError
from interchange.tensors import DType

if TYPE_CHECKING:
    from interchange.ops.methods import TensorMethods
else:
    # The tensor functions need Value to exist, so `ops.methods` adds them to it afterwards.
    TensorMethods = object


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
        """The size of each dimension: an int, a name, or None where it is unknown."""
        shape = self.term.type.public_shape
        if shape is None:
            raise BuildError(
                f"The rank of {self!r} is only known at run time. Reshape it to give it one."
            )
        return shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __repr__(self) -> str:
        source = self.term.call.op_type if self.term.call else self.term.origin.name.lower()
        name = f" {self.term.name!r}" if self.term.name else ""
        return f"<Value {self.term.type} from {source}{name}>"


Operand: TypeAlias = Value | ArrayLike
