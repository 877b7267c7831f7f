"""Reads an ONNX graph back into expressions, so that it can be called or differentiated."""

from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from interchange.builder import marks
from interchange.builder.bodies import NamedArguments
from interchange.builder.calls import apply, schema_of
from interchange.builder.expression import (
    Call,
    Origin,
    Term,
    current_prefix,
    name_scope,
    next_serial,
)
from interchange.builder.foreign import Guesses, lift_foreign
from interchange.builder.leaves import stored_tensor
from interchange.builder.types import Type
from interchange.builder.upgrades import find_upgrade
from interchange.builder.value import Value, producer
from interchange.errors import BuildError, ModelError
from interchange.graph.constants import is_constant_node
from interchange.graph.queries import declared_shape, dependencies, node_label, resolved_attributes
from interchange.limits import check_deadline
from interchange.operators.schemas import attribute_value, constant_array, find_schema
from interchange.tensors import to_tensor

Environment = MutableMapping[ir.Value, Value]

# A node whose attributes do not suit its inputs can trip the code that reads it in many ways.
NODE_FAULTS = (
    BuildError, ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError
)  # fmt: skip


def explained(error: Exception) -> str:
    """One of the `NODE_FAULTS`, as the text that follows the node's name."""
    if isinstance(error, BuildError):
        return str(error)
    return f"{type(error).__name__}: {error}. Check that the node's attributes suit its inputs."


def lift_input(value: ir.Value, ir_version: int) -> Value:
    """An input of a model's main graph as a leaf, with its default if it has one."""
    if value.const_value is None:
        declared = Type.declared(value, np.dtype(np.float32))
        return Value(Term(declared.with_symbols(), Origin.INPUT, value.name))
    leaf = stored_tensor(value.const_value, Origin.INPUT, value.name)
    if ir_version < 4:  # Every initializer had to be listed as an input, and none could be fed.
        return leaf
    of = leaf.type if value.shape is None else Type.declared(value, leaf.dtype).with_symbols()
    return Value(replace(leaf.term, type=of, elements=None))


@dataclass
class Lifter:
    """Lifts the graphs of one model. Local functions are inlined and old operators upgraded.

    Shapes that the file declares for computed tensors are not trusted: they are inferred anew.
    """

    opsets: Mapping[str, int]
    functions: Mapping[ir.OperatorIdentifier, ir.Function] = field(default_factory=dict)
    arguments: Mapping[str, ir.Attr] = field(default_factory=dict)
    """The attributes of the function call that is being inlined."""
    stored: dict[ir.Value, Value] = field(default_factory=dict)
    """The initializers and Constant nodes met so far, in bodies too. Each is lifted once."""
    guesses: Guesses = field(default_factory=Guesses)

    def lift(self, graph: ir.Graph, environment: Environment) -> list[Value]:
        """A graph's outputs, given its inputs. Its other tensors are added to `environment`."""
        for value in graph.initializers.values():
            if value not in environment and value.const_value is not None:
                environment[value] = self._leaf(value, value.const_value, Origin.INITIALIZER)
        for node in graph:
            check_deadline()
            try:
                self._lift_node(node, environment)
            except NODE_FAULTS as error:
                problem = f"{node_label(node)}: {explained(error)}"
                self.guesses.blame((environment.get(x) for x in dependencies(node)), problem)
                raise ModelError(problem) from error
            self.guesses.follow(node, environment)
        return [environment[value] for value in graph.outputs]

    def inline(
        self, function: ir.Function, inputs: Sequence[Value | None], given: Mapping[str, ir.Attr]
    ) -> list[Value]:
        """The outputs of a function's body for these inputs and attributes."""
        opsets = {**self.opsets, **function.opset_imports}
        inner = replace(self, opsets=opsets, arguments={**function.attributes, **given})
        pairs = zip(function.inputs, inputs, strict=False)
        return inner.lift(function.graph, {formal: x for formal, x in pairs if x is not None})

    def _leaf(self, value: ir.Value, tensor: ir.TensorProtocol, origin: Origin) -> Value:
        if value not in self.stored:
            self.stored[value] = stored_tensor(tensor, origin, _scoped(value.name))
        return self.stored[value]

    def _body(self, graph: ir.Graph, outer: Environment) -> NamedArguments:
        names = [_scoped(formal.name) for formal in graph.inputs]
        return NamedArguments(partial(self._lift_body, graph, outer), names)

    def _lift_body(self, graph: ir.Graph, outer: Environment, *arguments: Value) -> list[Value]:
        if len(arguments) != len(graph.inputs):
            raise BuildError(f"its body takes {len(graph.inputs)} inputs, not {len(arguments)}.")
        inner = dict(zip(graph.inputs, arguments, strict=True))
        # A Loop's body gets its counter and its condition in the shape that it declares.
        for formal, x in list(inner.items())[:2]:
            if x.type.shape == () and not x.type.is_float and declared_shape(formal) == (1,):
                (inner[formal],) = apply("Reshape", [x, [1]], {})
        return self.lift(graph, ChainMap(inner, outer))

    def _lift_node(self, node: ir.Node, environment: Environment) -> None:
        attributes = resolved_attributes(node, self.arguments)
        if is_constant_node(node):
            environment[node.outputs[0]] = self._constant(node, attributes)
            return
        # Inside a function, an input that the caller omitted has no entry.
        inputs = [None if value is None else environment.get(value) for value in node.inputs]
        results: Sequence[Value]
        start = next_serial()
        if marks.is_mark(node) and inputs[0] is not None:
            results = [marks.decode(node, inputs[0], environment)]
        elif function := self.functions.get(node.op_identifier()):
            with name_scope(node_label(node)):
                results = self.inline(function, inputs, attributes)
        else:
            decoded = {
                name: self._body(attribute.value, environment)
                if attribute.type == ir.AttributeType.GRAPH
                else attribute_value(attribute)
                for name, attribute in attributes.items()
            }
            results = self._call(node, inputs, decoded)
        environment.update(zip(node.outputs, _named(results, node, start), strict=False))

    def _call(
        self, node: ir.Node, inputs: Sequence[Value | None], attributes: dict[str, Any]
    ) -> Sequence[Value]:
        domain, op_type = node.domain, node.op_type
        if domain not in self.opsets:
            raise BuildError(f"the model imports no opset for the domain {domain!r}.")
        opset = self.opsets[domain]
        version = opset if domain else None
        count = max((i + 1 for i, value in enumerate(node.outputs) if value.name), default=1)
        old_schema = find_schema(domain, op_type, opset)
        if old_schema and (upgrade := find_upgrade(old_schema)):
            with name_scope(node_label(node)):
                results = upgrade(inputs, attributes, count)
        elif schema_of(op_type, domain, version):
            results = apply(
                op_type, inputs, attributes, count, domain=domain, version=version, lenient=True
            )
        else:
            results = lift_foreign(node, inputs, attributes, count, opset, self.guesses)
        call = results[0].term.call
        if call is not None and call.name is None and results[0].name is None:
            call.name = _scoped(node.name)
            call.doc_string = node.doc_string
        return results

    def _constant(self, node: ir.Node, attributes: Mapping[str, ir.Attr]) -> Value:
        if "value" in attributes:
            tensor = attributes["value"].as_tensor()
        else:
            tensor = to_tensor(
                constant_array({k: attribute_value(v) for k, v in attributes.items()})
            )
        if any(attribute.is_ref() for attribute in node.attributes.values()):
            return stored_tensor(tensor, Origin.CONSTANT, _scoped(node.outputs[0].name))
        return self._leaf(node.outputs[0], tensor, Origin.CONSTANT)


def _scoped(name: str | None) -> str | None:
    return current_prefix.get() + name if name else None


def _named(results: Sequence[Value], node: ir.Node, start: int) -> list[Value]:
    """A node's results under the names that the file gives them.

    Usually they are the outputs of a call that is newer than the serial `start`, and that nothing
    reads yet. Any others are copied.
    """
    terms = tuple(result.term for result in results)
    names = [_scoped(value.name) for value in node.outputs]
    call = terms[0].call if terms else None
    if call and call.serial > start and terms == call.outputs[: len(terms)] and not terms[0].name:
        return _name_outputs(call, names)
    copies = (producer(apply("Identity", [result], {})[0]) for result in results)
    return [_name_outputs(copy, [name])[0] for copy, name in zip(copies, names, strict=False)]


def _name_outputs(call: Call, names: Sequence[str | None]) -> list[Value]:
    named = [
        Term(term.type, term.origin, name, call, term.scope, None, term.elements)
        for term, name in zip(call.outputs, names, strict=False)
    ]
    call.outputs = (*named, *call.outputs[len(named) :])
    return list(map(Value, named))
