"""A whole model as expressions, to which a derivative adds inputs and outputs."""

from collections.abc import Sequence

import onnx_ir as ir

from interchange.autodiff.gradient_operator import (
    GradientLifter,
    gradient_nodes,
    link_gradient_operators,
)
from interchange.autodiff.weights import weights_of
from interchange.builder.calls import NEWEST_OPSET
from interchange.builder.expression import Origin, Term
from interchange.builder.lifting import lift_input
from interchange.builder.lowering import lower
from interchange.builder.targets import OLDEST_OPSET
from interchange.builder.types import Type, may_be_equal
from interchange.builder.value import Value
from interchange.errors import GradientError, listing, suggestion
from interchange.files import ModelLike, as_model
from interchange.graph.naming import Names
from interchange.graph.queries import declared_shape

Selection = str | Sequence[str] | None


class LiftedModel:
    def __init__(self, model: ModelLike) -> None:
        self.source = as_model(model)
        link_gradient_operators(self.source)
        graph = self.source.graph
        environment = {value: lift_input(value, self.source.ir_version) for value in graph.inputs}
        self.inputs = list(environment.values())
        lifter = GradientLifter(graph.opset_imports, self.source.functions)
        results = lifter.lift(graph, environment)
        self.outputs = {v.name or "": y for v, y in zip(graph.outputs, results, strict=True)}
        # A weight inside a branch can be named too, unless the main graph has that name.
        found = [*lifter.stored.values(), *environment.values()]
        self.tensors = {value.name: value for value in found if value.name}
        self._inner_names = {
            value.name for node in graph.all_nodes() for value in node.outputs if value.name
        }
        self._names = Names([*self.tensors, *self._inner_names])

    def select(self, names: str | Sequence[str]) -> list[Value]:
        """The tensors with these names, each once."""
        chosen = dict.fromkeys([names] if isinstance(names, str) else names)
        if not chosen:
            raise GradientError("An empty list names no tensor. Name some, or leave it out.")
        for name in (name for name in chosen if name not in self.tensors):
            if name in self._inner_names:
                raise GradientError(
                    f"{name!r} is computed inside a branch or loop body, so it has no single "
                    "value. Choose a tensor of the main graph, or a weight."
                )
            known = self.outputs | self.tensors  # The outputs first, since the list is cut short.
            raise GradientError(f"The model has no tensor {name!r}. {suggestion(name, known)}")
        return [self.tensors[name] for name in chosen]

    def select_of(self, of: Selection) -> list[Value]:
        """The tensors to differentiate: by default, the only float output."""
        if of is not None:
            return self.select(of)
        floats = [name for name, value in self.outputs.items() if value.type.is_float]
        if len(floats) != 1:
            raise GradientError(
                f"The model has {len(floats)} float outputs ({listing(floats)}). "
                "Say what to differentiate with `of` (--of)."
            )
        return self.select(floats)

    def select_wrt(self, wrt: Selection, ys: Sequence[Value]) -> list[Value]:
        """The tensors to differentiate by: by default, the weights that `ys` depend on."""
        if xs := weights_of(ys) if wrt is None else self.select(wrt):
            for x in xs:
                x.term.known = None  # It varies now, so no rule may treat it as a constant.
            return xs
        floats = listing(x.name or "" for x in self.inputs if x.type.is_float)
        raise GradientError(
            f"{listing(y.name or '' for y in ys)} depends on no weights. Name tensors with `wrt` "
            f"(--wrt); the float inputs are: {floats}."
        )

    def add_input(self, name: str, of: Type) -> Value:
        leaf = Value(Term(of, Origin.INPUT, self._names.unique(name)))
        self.inputs.append(leaf)
        return leaf

    def add_output(self, name: str, value: Value) -> str:
        """Adds an output under this name, or a numbered one if another tensor has it."""
        if name != value.name:
            name = self._names.unique(name)
        self.outputs[name] = value
        return name

    def to_model(self) -> ir.Model:
        source = self.source
        opset = min(max(source.opset_imports.get("", 0), OLDEST_OPSET), NEWEST_OPSET)
        outputs = {name: value.term for name, value in self.outputs.items()}
        model = lower(outputs, opset, [value.term for value in self.inputs])
        declared = {value.name: value for value in source.graph.outputs}
        for value in model.graph.outputs:
            if value.name in declared:
                _keep_declaration(declared[value.name], value)
        model.graph.name = source.graph.name or model.graph.name
        model.graph.doc_string = source.graph.doc_string
        model.doc_string, model.domain = source.doc_string, source.domain
        model.model_version = source.model_version
        model.metadata_props.update(source.metadata_props)
        return model


def lower_gradient_operators(model: ir.Model) -> ir.Model:
    """The model with standard nodes in place of each Gradient node; itself if it has none."""
    return LiftedModel(model).to_model() if gradient_nodes(model) else model


def _keep_declaration(old: ir.Value, new: ir.Value) -> None:
    """Keeps the shape that the file declared for an output, unless it is known to be wrong."""
    declared = declared_shape(old)
    if declared is not None and may_be_equal(declared, declared_shape(new)):
        new.shape = ir.Shape(declared)
    new.doc_string = old.doc_string
