"""Rewrite rules: a pattern, a condition, and a short function that is written with the builder.

    @equivalent("Softplus")
    def as_logarithm(x: Value) -> Value:
        return op.log(op.add(op.exp(x), 1))

    @equivalent(("Div", "x", "divisor"))
    def as_product(x: Value, *, divisor: Array) -> Value | None:
        return op.mul(x, 1 / divisor) if divisor.dtype.kind == "f" else None

    rewrite(model, as_logarithm, as_product)

A rule for an operator takes its inputs in order, as its newest version has them, whatever the
model's opset. A rule for a pattern takes the pattern's names. Either takes by keyword:

- attributes, with their defaults, or None;
- the arrays of inputs that it needs to be constant, by their names in the schema or the pattern;
- if it asks, `op_type`, `output_count`, the `call`, and `read`, which gives the array of an input
  or None if that is not constant.

It returns the outputs, or None to leave the node alone. A node is also left alone if it has an
input or attribute that the function does not take, or if the model's opset cannot hold the result.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from inspect import Parameter, signature
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from interchange.builder import op
from interchange.builder.calls import schema_of
from interchange.builder.expression import Call, Origin, Term, ancestors
from interchange.builder.function_bodies import expand
from interchange.builder.known_values import exact_value
from interchange.builder.leaves import as_value
from interchange.builder.lifting import Lifter
from interchange.builder.lowering import lower
from interchange.builder.targets import OLDEST_OPSET, OpsetError
from interchange.builder.types import Type
from interchange.builder.value import Value
from interchange.errors import ModelError
from interchange.graph.constants import constant
from interchange.graph.editing import replace_node, splice
from interchange.graph.inlining import inline_functions
from interchange.graph.naming import Names
from interchange.graph.patterns import Match, Pattern, matches
from interchange.graph.queries import (
    all_graphs,
    all_nodes,
    dependencies,
    named_values,
    node_attributes,
    node_label,
    operator_name,
)
from interchange.operators import traits
from interchange.operators.schemas import default_attributes
from interchange.transforms.inference import infer_terms, view

Function: TypeAlias = Callable[..., Any]
_Leaves: TypeAlias = Mapping[ir.Value, Value]


@dataclass(frozen=True)
class Rule:
    function: Function
    patterns: tuple[Pattern | str, ...] = ()
    when: Callable[[ir.Node], object] | None = None

    @property
    def description(self) -> str:
        return (self.function.__doc__ or self.function.__name__).partition("\n")[0]

    def matches(self, node: ir.Node) -> list[Match | None]:
        """The ways in which the rule may apply at a node. None stands for the node alone."""
        found: list[Match | None] = [m for p in self.patterns for m in _matches(p, node)]
        found = found if self.patterns else [None]
        return found if found and (self.when is None or self.when(node)) else []


def _matches(pattern: Pattern | str, node: ir.Node) -> Iterable[Match | None]:
    if isinstance(pattern, str):
        return [None] if pattern == operator_name(node) else []
    return matches(pattern, node)


def equivalent(
    *patterns: Pattern | str, when: Callable[[ir.Node], object] | None = None
) -> Callable[[Function], Rule]:
    """Makes a function the rule for some operators or patterns, or without any for every node.

    `when` is asked of the last node before any type is inferred, so it should be quick.
    """
    return lambda function: Rule(function, patterns, when)


def rewrite(model: ir.Model, *rules: Rule) -> dict[ir.Node, Rule]:
    """Applies to each node the first rule that takes it, in place. Returns what was replaced.

    Bodies are rewritten too. Functions are inlined if a rule may apply inside one.
    """

    def may_apply(node: ir.Node) -> bool:
        return any(rule.matches(node) for rule in rules)

    if any(may_apply(node) for f in model.functions.values() for node in f.all_nodes()):
        inline_functions(model)
    rewriter, replaced = Rewriter(model), {}
    # From the end, so that a pattern is found before a rule changes its parts.
    for node in list(model.graph.all_nodes())[::-1]:
        for rule in rules:
            if node.graph is not None and rewriter.apply(rule, node):
                replaced[node] = rule
    return replaced


class Rewriter:
    """Makes changes to one model. It infers types once, when the first rule needs them."""

    def __init__(self, model: ir.Model, opset: int | None = None) -> None:
        self.model = model
        self._lifter = Lifter(dict(model.opset_imports), model.functions)
        self._opset = opset or model.opset_imports.get("", OLDEST_OPSET)

    @cached_property
    def terms(self) -> dict[ir.Value, Term]:
        return infer_terms(self.model)

    @cached_property
    def _names(self) -> Names:
        tensors = (name for graph in all_graphs(self.model) for name in named_values(graph))
        return Names([*tensors, *(node.name or "" for node in all_nodes(self.model))])

    def apply(self, rule: Rule, node: ir.Node, **given: Any) -> list[ir.Node]:
        """Replaces a node if a rule takes it, and returns the new nodes. `given` go to the rule."""
        for match in rule.matches(node):
            read = dependencies(node) if match is None else match.values.values()
            if (leaves := self._leaves(read)) is None:
                continue
            with suppress(OpsetError):
                if match is None:
                    results, replacing = self._for_operator(rule.function, node, leaves, given)
                else:
                    results = self._for_pattern(rule.function, match, leaves, given)
                    replacing = {}
                if results:
                    return self._replace(node, leaves, results, replacing)
        return []

    def respell(self, node: ir.Node) -> None:
        """Writes a node for this rewriter's opset, or raises an `OpsetError` or a `ModelError`."""
        if (leaves := self._leaves(dependencies(node))) is None:
            raise ModelError(
                f"{node_label(node)} ({node.op_type}) reads a tensor of unknown type. Declare the "
                "outputs of the unknown operators before it in the model's value_info."
            )
        self._replace(node, leaves, self._lifted(node, leaves), {})

    def insert(self, anchor: ir.Node, function: Function, *values: ir.Value) -> list[ir.Value]:
        """Computes a function of some values just before a node. Returns its results, or none if
        the opset cannot hold them.

        Nothing is inferred: the function gets no shapes, and float32 for an undeclared type.
        """
        types = (Type.declared(value, np.dtype(np.float32)).with_shape(None) for value in values)
        leaves = [Value(Term(of, Origin.INPUT, f"input {at}")) for at, of in enumerate(types)]
        results = {f"output {at}": y.term for at, y in enumerate(_as_values(function(*leaves)))}
        with suppress(OpsetError):
            return self._splice(anchor, values, self._lowered(results, leaves, {}))[1]
        return []

    def _leaves(self, values: Iterable[ir.Value]) -> _Leaves | None:
        leaves = {}
        for at, value in enumerate(dict.fromkeys(values)):
            if (term := self.terms.get(value)) is None:
                return None
            leaves[value] = Value(Term(term.type, Origin.INPUT, f"input {at}", elements=term.known))
        return leaves

    def _lifted(self, node: ir.Node, leaves: _Leaves) -> list[Value]:
        environment = dict(leaves)
        self._lifter.lift(view([node]), environment)
        return [environment[value] for value in node.outputs if value.name]

    def _for_operator(
        self, function: Function, node: ir.Node, leaves: _Leaves, given: Mapping[str, Any]
    ) -> tuple[list[Value], dict[Term, Term]]:
        """An old node is lifted as a new one with others around it, and only that is replaced."""
        results = self._lifted(node, leaves)
        replacing: dict[Term, Term] = {}
        for call in ancestors(value.term for value in results)[1]:
            if call.scope is None and operator_name(call) == operator_name(node):
                schema = schema_of(call.op_type, call.domain, call.version)
                formals = [formal.name for formal in schema.inputs] if schema else []
                offered = {"op_type": call.op_type, "output_count": len(call.outputs), **given}
                offered |= {"call": call, "read": lambda x: _constant(x.term, leaves)}
                offered |= default_attributes(schema) if schema else traits(call).defaults
                inputs = _by_parameter(function, call, formals)
                if not (outputs := _called(function, inputs, call.attributes, offered, leaves)):
                    return [], {}
                replacing.update(zip(call.outputs, (y.term for y in outputs), strict=False))
        return (results if replacing else []), replacing

    def _for_pattern(
        self, function: Function, match: Match, leaves: _Leaves, given: Mapping[str, Any]
    ) -> list[Value]:
        """The nodes of a pattern pool their attributes, and must agree on any that they share."""
        offered: dict[str, Any] = {}
        for node in match.nodes:
            for name, value in node_attributes(node, self.model.opset_imports).items():
                if not np.array_equal(offered.setdefault(name, value), value):
                    return []
        attributes = {name: offered[name] for node in match.nodes for name in node.attributes}
        inputs = {name: leaves[value].term for name, value in match.values.items()}
        return _called(function, inputs, attributes, {**offered, **given}, leaves)

    def _replace(
        self, node: ir.Node, leaves: _Leaves, results: Sequence[Value], replacing: dict[Term, Term]
    ) -> list[ir.Node]:
        named = [value for value in node.outputs if value.name]
        outputs = {v.name or "": y.term for v, y in zip(named, results, strict=True)}
        fragment = self._lowered(outputs, leaves.values(), replacing)
        nodes, values = self._splice(node, list(leaves), fragment)
        self.terms.update(zip(values, outputs.values(), strict=True))
        replace_node(node, values)
        return nodes

    def _lowered(
        self, outputs: Mapping[str, Term], leaves: Iterable[Value], replacing: dict[Term, Term]
    ) -> ir.Graph:
        """A call that the opset lacks gives way to simpler ones, as long as there are any."""
        inputs = [leaf.term for leaf in leaves]
        first: OpsetError | None = None
        while True:
            try:
                graph = lower(outputs, self._opset, inputs, replacing).graph
                graph.sort()
                return graph
            except OpsetError as error:
                first, call = first or error, error.call
                if call.scope is not None or not (simpler := _simplified(call)):
                    raise first from None
                new = dict(zip(call.outputs, (value.term for value in simpler), strict=False))
                replacing = {old: new.get(term, term) for old, term in replacing.items()} | new

    def _splice(
        self, anchor: ir.Node, inputs: Sequence[ir.Value], fragment: ir.Graph
    ) -> tuple[list[ir.Node], list[ir.Value]]:
        for domain, version in fragment.opset_imports.items():
            self.model.opset_imports.setdefault(domain, version)
        stem = f"{node_label(anchor)}/part"
        return splice(fragment, inputs, anchor, lambda: self._names.unique(stem))


def _simplified(call: Call) -> list[Value] | None:
    inputs = [term and Value(term) for term in call.inputs]
    if call.op_type == "Shape" and call.attributes and inputs[0] is not None:
        start, end = call.attributes.get("start", 0), call.attributes.get("end", 2**31 - 1)
        return [op.slice(op.shape(inputs[0]), [start], [end])]
    return expand(call, inputs)


def _as_values(returned: Any) -> list[Value]:
    if returned is None:
        return []
    return list(map(as_value, returned if isinstance(returned, tuple | list) else [returned]))


def _by_parameter(function: Function, call: Call, formals: Sequence[str]) -> dict[Any, Term | None]:
    """A call's inputs under the function's names for them, then the schema's, then their places."""
    names: list[Any] = []
    for name, parameter in signature(function).parameters.items():
        if parameter.kind is Parameter.VAR_POSITIONAL:
            names += range(len(call.inputs))
        elif parameter.kind is Parameter.POSITIONAL_OR_KEYWORD:
            names.append(name)
    names += [*formals[len(names) :], *(f"input {at}" for at in range(len(call.inputs)))]
    return dict(zip(names, call.inputs, strict=False))


def _constant(term: Term, leaves: _Leaves) -> Any:
    if (known := exact_value(term)) is not None:
        return known
    if term.stored is not None:  # Lifting has made it of an old node's attribute.
        return term.stored if isinstance(term.stored, np.ndarray) else term.stored.numpy()
    return constant(next((value for value, leaf in leaves.items() if leaf.term is term), None))


def _called(
    function: Function,
    inputs: Mapping[Any, Term | None],
    attributes: Mapping[str, Any],
    offered: Mapping[str, Any],
    leaves: _Leaves,
) -> list[Value]:
    """A rule's results, or none unless it takes all of `inputs` and `attributes`."""
    inputs, attributes = dict(inputs), dict(attributes)
    positional: list[Term | None] = []
    keywords: dict[str, Any] = {}
    for name, parameter in signature(function).parameters.items():
        if parameter.kind is Parameter.POSITIONAL_OR_KEYWORD:
            positional.append(inputs.pop(name, None))
        elif parameter.kind is Parameter.VAR_POSITIONAL:
            positional += [inputs.pop(key) for key in list(inputs) if isinstance(key, int)]
        elif parameter.kind is Parameter.VAR_KEYWORD:
            keywords, attributes = keywords | attributes, {}
        elif term := inputs.pop(name, None):
            keywords[name] = _constant(term, leaves)
            if keywords[name] is None:
                return []
        else:
            own = None if parameter.default is Parameter.empty else parameter.default
            keywords[name] = attributes.pop(name, offered.get(name, own))
    if attributes or any(inputs.values()):
        return []
    return _as_values(function(*(term and Value(term) for term in positional), **keywords))
