"""What is known of a value before it is computed."""

from collections.abc import Iterable
from itertools import count
from typing import Any, NamedTuple, TypeAlias

import onnx_ir as ir

from interchange.graph.queries import declared_shape
from interchange.tensors import FLOAT_TYPES, Dim, DType, describe_tensor, onnx_type

Shape: TypeAlias = tuple[Dim, ...]

_symbols = count()


class Type(NamedTuple):
    """An element type and, where the rank is known, a shape.

    Each unknown size of a term has a symbol, the user's or an anonymous one, so that two sizes
    with the same symbol are known to be equal. That spares gradients most run-time shape work.
    """

    dtype: DType
    shape: Shape | None
    container: Any = None
    """The whole onnx-ir type of a sequence, optional or map; None for a tensor."""

    @classmethod
    def declared(cls, value: ir.Value, default: DType) -> "Type":
        """The type that a file declares, with `default` for a missing element type."""
        element = value.type
        while isinstance(element, ir.SequenceType | ir.OptionalType):
            element = element.elem_type
        code = element.dtype if isinstance(element, ir.TensorType) else None
        dtype = code.numpy() if code else default
        if value.type is None or isinstance(value.type, ir.TensorType):
            return cls(dtype, declared_shape(value))
        return cls(dtype, None, value.type)

    @property
    def is_float(self) -> bool:
        return self.dtype in FLOAT_TYPES

    @property
    def public_shape(self) -> Shape | None:
        """The shape with None for each size that has no name of the user's."""
        if self.shape is None:
            return None
        return tuple(None if is_anonymous(size) else size for size in self.shape)

    def with_shape(self, shape: Iterable[Dim] | None) -> "Type":
        return Type(self.dtype, None if shape is None else tuple(shape), self.container)

    def with_symbols(self) -> "Type":
        """This type with a new symbol for each size that has none."""
        if self.shape is None or None not in self.shape:
            return self
        return self.with_shape(f"?{next(_symbols)}" if s is None else s for s in self.shape)

    def common(self, other: "Type") -> "Type":
        """What holds of a value that has either this type or the other."""
        if self.shape is None or other.shape is None or len(self.shape) != len(other.shape):
            return self.with_shape(None)
        pairs = zip(self.shape, other.shape, strict=True)
        return self.with_shape(a if a == b else None for a, b in pairs)

    def to_value(self, name: str | None, *, symbols: bool = False) -> ir.Value:
        """An onnx-ir value of this type. Anonymous symbols are kept only with `symbols`."""
        shape = self.shape if symbols else self.public_shape
        return ir.Value(
            name=name,
            type=self.container or ir.TensorType(onnx_type(self.dtype)),
            shape=None if shape is None else ir.Shape(shape),
        )

    def __str__(self) -> str:
        return str(self.container or describe_tensor(self.dtype, self.public_shape))


def is_anonymous(size: Dim) -> bool:
    return size is None or (isinstance(size, str) and size.startswith("?"))


def may_be_equal(a: Shape | None, b: Shape | None) -> bool:
    """False only if the two shapes are sure to differ."""
    if a is None or b is None:
        return True
    return len(a) == len(b) and all(
        x == y for x, y in zip(a, b, strict=True) if isinstance(x, int) and isinstance(y, int)
    )
