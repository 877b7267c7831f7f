"""A whole model as a function of values."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import onnx_ir as ir

from interchange.arguments import typechecked
from interchange.builder import op
from interchange.builder.leaves import as_value, set_requires_grad
from interchange.builder.lifting import Lifter, lift_input
from interchange.builder.types import Type, may_be_equal
from interchange.builder.value import Operand, Value
from interchange.builder.weights import weights_of
from interchange.errors import BuildError, listing, suggestion
from interchange.files import ModelLike, as_model
from interchange.graph.exposure import expose
from interchange.graph.flow import is_used

__all__ = ["as_function"]


@typechecked
def as_function(model: ModelLike, outputs: str | Sequence[str] | None = None) -> "ModelFunction":
    """A model as a function, to put other computations around it or to join it to another.

    With `outputs`, it returns those tensors, which may be intermediates, and needs only the inputs
    that they depend on.
    """
    source = as_model(model)
    if outputs is not None:
        expose(source, outputs)
    return ModelFunction(source, needs_all_inputs=outputs is None)


class ModelFunction:
    """Each call copies the model's nodes into the expression. All calls share its weights."""

    def __init__(self, model: ir.Model, *, needs_all_inputs: bool = True) -> None:
        self._model = model
        self._lifter = Lifter(model.graph.opset_imports, model.functions)
        self._inputs = {value.name or "": value for value in model.graph.inputs}
        self._required = [name for name, x in self._inputs.items() if x.const_value is None]
        self._needed = [n for n in self._required if needs_all_inputs or is_used(self._inputs[n])]

    def __call__(self, /, *positional: Operand, **named: Operand) -> dict[str, Value]:
        """The outputs by name, for inputs in the model's order or by name."""
        if len(positional) > len(self._required):
            names = listing(self._required)
            raise BuildError(f"The model takes the inputs {names}, but got {len(positional)}.")
        given = dict(zip(self._required, positional, strict=False))
        if twice := given.keys() & named.keys():
            raise BuildError(f"The model's input {listing(twice)} was given twice.")
        environment = dict(self._bound(name, x) for name, x in (given | named).items())
        if missing := [name for name in self._needed if self._inputs[name] not in environment]:
            raise BuildError(f"The model also needs the input {listing(missing)}.")
        graph = self._model.graph
        results = self._lifter.lift(graph, environment)
        return {v.name or "": _ranked(y, v) for v, y in zip(graph.outputs, results, strict=True)}

    @property
    def stored(self) -> dict[ir.Value, Value]:
        """The handles through which calls read the model's stored tensors."""
        return self._lifter.stored

    def fresh(self) -> "ModelFunction":
        """The same function with weights of its own, as the model stores them."""
        return ModelFunction(self._model, needs_all_inputs=self._needed == self._required)

    @cached_property
    def parameters(self) -> Mapping[str, Value]:
        """The weights by name. From here on they require gradients, and later calls see what
        in-place forms do to them."""
        version = self._model.ir_version
        stand_ins = {name: lift_input(self._inputs[name], version) for name in self._required}
        weights = {weight.term for weight in weights_of(self(**stand_ins).values())}
        handles = (value for value in self._lifter.stored.values() if value.term in weights)
        return {x.name or "": set_requires_grad(x) for x in handles}

    def _bound(self, name: str, operand: Operand) -> tuple[ir.Value, Value]:
        if name not in self._inputs:
            raise BuildError(f"The model has no input {name!r}. {suggestion(name, self._inputs)}")
        declared = Type.declared(self._inputs[name], np.dtype(np.float32))
        value = as_value(operand, declared.dtype)
        if value.dtype != declared.dtype or not may_be_equal(value.type.shape, declared.shape):
            raise BuildError(f"The model's input {name!r} is {declared}, but got {value.type}.")
        return self._inputs[name], value


def _ranked(result: Value, declared: ir.Value) -> Value:
    """A result with the declared rank, if inference lost it. A Transpose that moves nothing makes
    the run fail should the file be wrong."""
    if result.type.shape is not None or result.type.container or declared.shape is None:
        return Value(result.term)
    rank = len(declared.shape)
    return op.transpose(result, perm=range(rank)) if rank else op.reshape(result, [])
