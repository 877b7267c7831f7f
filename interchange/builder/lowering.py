"""Turns expressions into an ONNX model."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from interchange.builder import marks
from interchange.builder.attributes import encoded
from interchange.builder.bodies import check_visible
from interchange.builder.expression import Body, Call, Origin, Scope, Term
from interchange.builder.leaves import CONSTANT_MARK, PARAMETER_MARK
from interchange.builder.liveness import Live, find_live
from interchange.builder.targets import (
    OLDEST_OPSET,
    OpsetError,
    domain_opsets,
    ir_version,
)
from interchange.errors import BuildError
from interchange.files.conversion import collector_paused
from interchange.files.weights import alias
from interchange.graph.naming import Names, snake_case
from interchange.operators import ML
from interchange.operators.schemas import find_schema
from interchange.tensors import to_tensor


def lower(
    outputs: Mapping[str, Term],
    opset: int,
    inputs: Sequence[Term] = (),
    replacing: Mapping[Term, Term] | None = None,
) -> ir.Model:
    """The model for some terms. `inputs` come first, and are kept even if nothing reads them."""
    check_visible(outputs.values())
    with collector_paused():
        live = find_live(outputs.values(), opset, replacing or {})
        graph = _Lowering(outputs, inputs, opset, live).main_graph()
    return ir.Model(graph, ir_version=ir_version(graph.opset_imports), producer_name="onnxloom")


def lower_for_any_opset(outputs: Mapping[str, Term], inputs: Sequence[Term] = ()) -> ir.Model:
    """The model for some terms, in the oldest opset that can express them."""
    opset = OLDEST_OPSET
    while True:
        try:
            return lower(outputs, opset, inputs)
        except OpsetError as error:
            if error.needed <= opset:
                raise
            opset = error.needed


@dataclass(slots=True)
class _Draft:
    """One graph while it is being written."""

    nodes: list[ir.Node] = field(default_factory=list)
    literals: dict[Hashable, ir.Value] = field(default_factory=dict)


class _Lowering:
    def __init__(
        self, outputs: Mapping[str, Term], inputs: Sequence[Term], opset: int, live: Live
    ) -> None:
        self._outputs = outputs
        terms, calls, self._spellings, self._replaced, self._is_reordered = live
        self._opsets = {"": opset} | domain_opsets(calls)
        self._calls: defaultdict[Scope | None, list[Call]] = defaultdict(list)
        for call in calls:
            self._calls[call.scope].append(call)

        read = (term for term in terms if term.origin is Origin.INPUT)
        self._inputs = list(dict.fromkeys([*inputs, *read]))
        self._tensor_names = Names(outputs)
        self._node_names = Names()
        self._values: dict[Term, ir.Value] = {}
        self._initializers: list[ir.Value] = []
        self._hoisted: list[ir.Node] = []
        self._name_terms(terms)
        for term in dict.fromkeys([*self._inputs, *terms]):
            if term.stored is not None and not _is_literal(term):
                self._store(term)
        # Names that users or files gave are settled before any is made up.
        self._call_names = {call: self._node_names.unique(call.name) for call in calls if call.name}

    def _name_terms(self, terms: Sequence[Term]) -> None:
        """Outputs choose first, then inputs and parameters. Any other name may get a number."""
        wanted = {term: term.name for term in (*self._inputs, *terms) if term.name}
        wanted |= {new: old.name for old, new in self._replaced.items() if old.name}
        for name, output in self._outputs.items():
            term = self._replaced.get(output, output)
            if term not in self._values and wanted.get(term, term.call and name) == name:
                self._values[term] = (output if term.call else term).type.to_value(name)
        for term, name in sorted(wanted.items(), key=lambda item: not _must_keep_name(item[0])):
            if term in self._values:
                continue
            if name in self._tensor_names and _must_keep_name(term):
                raise BuildError(
                    f"Two of the model's inputs, parameters and outputs are named {name!r}. "
                    "Rename one, or make it inside a name_scope."
                )
            # Told that the shapes agree, onnxruntime runs Normalizer in place and loses the signs.
            of = term.type.with_shape(None) if term.call and term.call.domain == ML else term.type
            self._values[term] = of.to_value(self._tensor_names.unique(name))

    def _store(self, term: Term) -> None:
        """Puts a weight in the main graph, where every body can read it."""
        if term not in self._values:
            name = self._tensor_names.unique("parameter" if term.slot.trainable else "constant")
            self._values[term] = term.type.to_value(name)
        value = self._values[term]
        if term.origin is Origin.CONSTANT:
            self._hoisted.append(self._constant_node(term, value))
        else:
            value.const_value = _tensor(term, value.name)
            self._initializers.append(value)

    def _constant_node(self, term: Term, value: ir.Value) -> ir.Node:
        attribute = ir.AttrTensor("value", _tensor(term, None))
        name = self._node_names.unique(value.name or "constant")
        return ir.Node("", "Constant", [], [attribute], outputs=[value], name=name)

    def main_graph(self) -> ir.Graph:
        draft = self._draft(None)
        outputs = []
        for name, term in self._outputs.items():
            value = self._value(term, draft)
            outputs.append(value if value.name == name else self._copy(term, value, name, draft))
        graph = ir.Graph(
            [self._values[term] for term in self._inputs],
            outputs,
            nodes=[*self._hoisted, *draft.nodes],
            initializers=self._initializers,
            opset_imports=self._opsets,
            name="main",
        )
        if self._is_reordered:
            graph.sort()
        return graph

    def _body_graph(self, body: Body, name: str) -> ir.Graph:
        for term in body.arguments:
            if term not in self._values:
                self._values[term] = term.type.to_value(self._tensor_names.unique(f"{name}/input"))
        draft = self._draft(body.scope)
        outputs: list[ir.Value] = []
        for result in body.results:
            term = self._replaced.get(result, result)
            value = self._value(term, draft)
            # Runtimes want each output of a body to be a distinct tensor that the body computes.
            if term.call is None or term.scope is not body.scope or value in outputs:
                value = self._copy(
                    result, value, self._tensor_names.unique(f"{name}/output"), draft
                )
            elif value.type is None:
                declared = result.type.to_value(None)
                value.type, value.shape = declared.type, declared.shape
            outputs.append(value)
        return ir.Graph(
            [self._values[t] for t in body.arguments], outputs, nodes=draft.nodes, name=name
        )

    def _draft(self, scope: Scope | None) -> _Draft:
        draft = _Draft()
        for call in self._calls[scope]:
            if call.domain == marks.DOMAIN:
                draft.nodes.extend(self._marked_nodes(call, draft))
            else:
                draft.nodes.append(self._node(call, draft))
        return draft

    def _marked_nodes(self, call: Call, draft: _Draft) -> list[ir.Node]:
        wanted = call.prefix + snake_case(call.op_type)
        names = [self._call_names.get(call) or self._node_names.unique(wanted)]
        names += [self._node_names.unique(wanted) for _ in call.outputs[1:]]
        inputs = [self._value(term, draft) for term in call.inputs if term]
        outputs = [self._output(term, name) for term, name in zip(call.outputs, names, strict=True)]
        notes = marks.encode(call, *([v.name or "" for v in side] for side in (inputs, outputs)))
        return [
            ir.Node("", "Identity", [x], outputs=[y], name=name, doc_string=note)
            for x, y, name, note in zip(inputs, outputs, names, notes, strict=False)
        ]

    def _node(self, call: Call, draft: _Draft) -> ir.Node:
        node = self._spellings[call]
        name = self._call_names.get(call) or self._node_names.unique(
            call.prefix + snake_case(call.op_type)
        )
        schema = find_schema(node.domain, node.op_type, self._opsets[node.domain])
        attributes = [
            ir.AttrGraph(key, self._body_graph(value, f"{name}/{key}"))
            if isinstance(value, Body)
            else encoded(schema, key, value)
            for key, value in node.attributes.items()
        ]
        inputs = [term and self._value(term, draft) for term in node.inputs]
        return ir.Node(
            node.domain,
            node.op_type,
            inputs,
            attributes,
            outputs=[self._output(term, name) for term in call.outputs],
            name=name,
            doc_string=node.doc_string,
        )

    def _output(self, term: Term, name: str) -> ir.Value:
        if term not in self._values:
            self._values[term] = ir.Value(name=self._tensor_names.unique(name))
        return self._values[term]

    def _value(self, term: Term, draft: _Draft) -> ir.Value:
        term = self._replaced.get(term, term)
        if not _is_literal(term):
            known = self._values.get(term)  # A label takes a while to make, and few need one.
            return known or self._output(term, term.call.label if term.call else "value")
        # A literal stands in each graph that reads it, where shape inference can see its value.
        assert term.known is not None
        key = term if term.name else (term.type, term.known.tobytes())
        if key not in draft.literals:
            value = self._values.pop(term, None)
            value = value or ir.Value(name=self._tensor_names.unique(term.name or "constant"))
            draft.nodes.append(self._constant_node(term, value))
            draft.literals[key] = value
        return draft.literals[key]

    def _copy(self, term: Term, value: ir.Value, name: str, draft: _Draft) -> ir.Value:
        copy = term.type.to_value(name)
        node_name = self._node_names.unique(name)
        draft.nodes.append(ir.Node("", "Identity", [value], outputs=[copy], name=node_name))
        return copy


def _must_keep_name(term: Term) -> bool:
    is_current = term.slot.owner is not None and term.slot.owner.term is term
    is_chosen = isinstance(term.stored, np.ndarray) and not term.slot.may_be_numbered
    return term.origin is Origin.INPUT or (is_current and is_chosen)


def _is_literal(term: Term) -> bool:
    """Whether a term is a small constant that may be written more than once."""
    if term.origin is not Origin.CONSTANT or term.known is None or term.type.dtype == object:
        return False
    return term.slot.trainable is False or not term.type.is_float


def _tensor(term: Term, name: str | None) -> ir.TensorProtocol:
    stored = term.stored
    assert stored is not None
    if isinstance(stored, np.ndarray):
        tensor = to_tensor(stored, name)
        if term.slot.trainable:
            tensor.doc_string = PARAMETER_MARK
        elif term.slot.trainable is False and term.type.is_float and stored.ndim:
            tensor.doc_string = CONSTANT_MARK
        return tensor
    if name is None or name == stored.name:
        return stored
    # Saving renames a tensor in place, and this one belongs to the model that it came from.
    renamed = alias(stored)
    renamed.name = name
    return renamed
