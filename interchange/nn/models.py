"""A saved ONNX model as a module."""

from typing import Any

import onnx
import onnx_ir as ir

from interchange.builder.value import Operand, Value
from interchange.errors import BuildError
from interchange.files import ModelLike
from interchange.nn.module import WRAPPERS, Module
from interchange.nn.tensors import Buffer, array_of, store
from interchange.ops.models import ModelFunction, as_function

__all__ = ["OnnxModule"]


class OnnxModule(Module):
    """A model whose weights are parameters and whose other float initializers are buffers, under
    the file's names. It takes inputs in order or by name, and gives one value or a tuple.

    It stays in the mode in which it was saved. Assigning a loaded model to a module wraps it in
    this; so does assigning the result of `as_function`, whose outputs stay a dict.
    """

    def __init__(self, model: ModelLike | ModelFunction) -> None:
        self._gives_dict = isinstance(model, ModelFunction)
        function = model if isinstance(model, ModelFunction) else as_function(model)
        vars(self)["_function"] = function  # Assigning it would wrap it again.
        weights = {id(weight) for weight in function.parameters.values()}
        for source, handle in function.stored.items():
            is_buffer = source.is_initializer() and handle.type.is_float and handle.ndim > 0
            if (is_buffer or id(handle) in weights) and (array := array_of(handle)) is not None:
                if id(handle) not in weights:
                    function.stored[source] = buffer = Buffer(0)
                    buffer.term, handle = handle.term, buffer
                store(handle, array)
                setattr(self, source.name or "", handle)

    def __setattr__(self, name: str, value: Any) -> None:
        if (old := vars(self).get(name)) is not value and isinstance(old, Value):
            raise BuildError(f"The model reads {name!r} itself. Use copy_ or load_state_dict.")
        super().__setattr__(name, value)

    def forward(self, /, *inputs: Operand, **named: Operand) -> Any:
        outputs: dict[str, Value] = self._function(*inputs, **named)
        if self._gives_dict:
            return outputs
        return next(iter(outputs.values())) if len(outputs) == 1 else tuple(outputs.values())

    def __deepcopy__(self, _: Any) -> "OnnxModule":
        copy = OnnxModule(self._function.fresh())
        copy._gives_dict = self._gives_dict
        for key, tensor in self._state().items():
            copy._state()[key].requires_grad_(tensor.requires_grad)
        copy.load_state_dict(self.state_dict())
        return copy


WRAPPERS.update(dict.fromkeys([ModelFunction, ir.Model, onnx.ModelProto], OnnxModule))
