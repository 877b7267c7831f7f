"""What a model takes and gives."""

from dataclasses import dataclass

import onnx_ir as ir

from interchange.files.protos import map_parts
from interchange.graph.queries import declared_shape
from interchange.tensors import Dim, DType, describe_tensor


@dataclass(frozen=True)
class Port:
    """An input or output of a model, as the file declares it."""

    name: str
    dtype: DType | None
    """The element type of a tensor; None for a sequence, optional or map, or if undeclared."""
    shape: tuple[Dim, ...] | None
    """Each dimension is a size, a name or None; the whole is None where the rank is unknown."""
    type: ir.TypeProtocol | None
    has_default: bool = False
    """True for an input that an initializer fills unless it is fed."""

    @classmethod
    def of(cls, value: ir.Value) -> "Port":
        return cls(
            name=value.name or "",
            dtype=_element_type(value.type),
            shape=declared_shape(value),
            type=value.type,
            has_default=value.is_graph_input() and value.is_initializer(),
        )

    @property
    def is_required(self) -> bool:
        """False for an input that has a default or an optional type."""
        return not self.has_default and not isinstance(self.type, ir.OptionalType)

    @property
    def is_text(self) -> bool:
        """True for a tensor of strings."""
        return self.dtype is not None and self.dtype.kind == "O"

    def element(self, name: str | None = None) -> "Port":
        """What a sequence or an optional holds."""
        assert isinstance(self.type, ir.SequenceType | ir.OptionalType)
        inner = self.type.elem_type
        return Port(name or self.name, _element_type(inner), self.shape, inner)

    def map_ports(self) -> "tuple[Port, Port] | None":
        """For a map, what its keys and its values are."""
        if (parts := map_parts(self.type)) is None:
            return None
        keys, values = (Port(self.name, _element_type(part), None, part) for part in parts)
        return keys, values

    def describe(self) -> str:
        """The type and shape in one word, such as `float32[batch,8]`."""
        if isinstance(self.type, ir.SequenceType | ir.OptionalType):
            kind = "sequence" if isinstance(self.type, ir.SequenceType) else "optional"
            return f"{kind}({self.element().describe()})"
        if ports := self.map_ports():
            return f"map({','.join(port.describe().removesuffix('[...]') for port in ports)})"
        if self.type is None or isinstance(self.type, ir.TensorType):
            return describe_tensor(self.dtype, self.shape)
        return str(self.type)


def _element_type(declared: ir.TypeProtocol | None) -> DType | None:
    return (
        declared.dtype.numpy() if isinstance(declared, ir.TensorType) and declared.dtype else None
    )
