"""What a model takes and gives."""

from dataclasses import dataclass

import onnx_ir as ir

from interchange.graphs import Dim, declared_shape
from interchange.tensors import DType, describe_tensor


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
        is_tensor = isinstance(value.type, ir.TensorType) and value.dtype
        return cls(
            name=value.name or "",
            dtype=value.dtype.numpy() if is_tensor and value.dtype else None,
            shape=declared_shape(value),
            type=value.type,
            has_default=value.is_graph_input() and value.is_initializer(),
        )

    def describe(self) -> str:
        """The type and shape in one word, such as `float32[batch,8]`."""
        if self.dtype is None and self.type is not None:
            return str(self.type)
        return describe_tensor(self.dtype, self.shape)
