"""A whole model as expressions, to which a transform adds inputs and outputs."""

import onnx_ir as ir

from interchange.builder.calls import NEWEST_OPSET
from interchange.builder.expression import Origin, Term
from interchange.builder.lifting import Lifter, lift_input
from interchange.builder.lowering import lower
from interchange.builder.targets import OLDEST_OPSET
from interchange.builder.types import Type, may_be_equal
from interchange.builder.value import Value
from interchange.graph.naming import Names
from interchange.graph.queries import declared_shape
from interchange.tensors import Array


class LiftedModel:
    """It keeps `source`, which must be the caller's own copy."""

    def __init__(self, source: ir.Model, lifter_class: type[Lifter] = Lifter) -> None:
        self.source = source
        graph = self.source.graph
        environment = {value: lift_input(value, self.source.ir_version) for value in graph.inputs}
        self.inputs = list(environment.values())
        lifter = lifter_class(graph.opset_imports, self.source.functions)
        results = lifter.lift(graph, environment)
        self.outputs = {v.name or "": y for v, y in zip(graph.outputs, results, strict=True)}
        # A weight inside a branch can be named too, unless the main graph has that name.
        found = [*lifter.stored.values(), *environment.values()]
        self.tensors = {value.name: value for value in found if value.name}
        self.inner_names = {
            value.name for node in graph.all_nodes() for value in node.outputs if value.name
        }
        self._names = Names([*self.tensors, *self.inner_names])
        self._fed: dict[Term, Term] = {}

    def add_input(self, name: str, of: Type, default: Array | None = None) -> Value:
        leaf = Value(Term(of, Origin.INPUT, self._names.unique(name), stored=default))
        self.inputs.append(leaf)
        return leaf

    def turn_into_input(self, weight: Value) -> None:
        """Makes the model take a stored tensor as an input of that name, with no default."""
        self._fed[weight.term] = Term(weight.type, Origin.INPUT, weight.name)
        if weight.term.origin is not Origin.INPUT:
            self.inputs.append(weight)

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
        inputs = [self._fed.get(value.term, value.term) for value in self.inputs]
        model = lower(outputs, opset, inputs, self._fed)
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


def _keep_declaration(old: ir.Value, new: ir.Value) -> None:
    """Keeps the shape that the file declared for an output, unless it is known to be wrong."""
    declared, inferred = declared_shape(old), declared_shape(new)
    if declared is not None and may_be_equal(declared, inferred):
        if new.uses():  # A runtime would compute with a declared number, even if it is wrong.
            pairs = zip(declared, inferred or [None] * len(declared), strict=True)
            declared = tuple(ours if isinstance(size, int) else size for size, ours in pairs)
        if declared or not new.uses():
            new.shape = ir.Shape(declared)
    new.doc_string = old.doc_string
