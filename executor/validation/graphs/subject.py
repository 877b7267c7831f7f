"""A model, made ready to be looked into."""

import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import onnx_ir as ir

from executor.feeds import FeedChecker
from executor.signature import Port
from executor.validation.graphs.draws import pin_draws
from executor.validation.judging.judge import Feeds, Reference
from interchange.files import ModelLike, as_model
from interchange.files.copying import copy_model
from interchange.files.weights import stored_tensors
from interchange.graphs import dependencies, node_label, subgraphs
from interchange.passes.inlining import inline_functions


class Subject:
    """A model with its functions inlined and its random draws fixed, and facts about its nodes."""

    def __init__(self, source: ModelLike, seed: int = 0, draws_like: Sequence[str] = ()) -> None:
        original = as_model(source)
        self.model = original
        if original.functions:
            self.model = copy_model(original)
            inline_functions(self.model)
        self.pinned, self.unpinned = pin_draws(self.model, seed, draws_like)
        self.name = original.graph.name or "model"
        self.untouched: ir.Model | str = self.model if self.pinned else original
        """What a runtime is given to run as a whole."""
        if isinstance(source, str | os.PathLike):
            self.name = os.fspath(source)
            is_mapped = any(isinstance(t, ir.ExternalTensor) for t in stored_tensors(original))
            if is_mapped and not self.pinned:
                self.untouched = str(Path(source).absolute())
        self.inputs = [Port.of(value) for value in self.model.graph.inputs]
        self.reference = Reference(self.model)

        self.scopes: dict[ir.Node, str] = dict(_scoped_nodes(self.model.graph, ""))
        """The path of bodies around each node. A node comes after the nodes of its bodies."""
        self.positions = {node: position for position, node in enumerate(self.scopes)}
        self.constants = constant_values(self.model.graph)

    def checked(self, feeds: Feeds) -> dict[str, Any]:
        return FeedChecker(self.inputs, match_dimensions=False)(feeds)

    def value_named(self, name: str, labels: Collection[str | None]) -> ir.Value:
        """Two branches may use one name, so one that a node of `labels` computes comes first."""
        values = [value for node in self.scopes for value in node.outputs]
        named = (value for value in (*values, *self.model.graph.outputs) if value.name == name)
        return max(named, key=lambda v: bool((node := v.producer()) and node.name in labels))

    def node_named_in(self, message: str) -> ir.Node | None:
        """The node that an error's message starts with."""
        named = (node for node in self.scopes if message.startswith(f"{node_label(node)} ("))
        return next(named, None)


def _scoped_nodes(graph: ir.Graph, scope: str) -> Iterator[tuple[ir.Node, str]]:
    for node in graph:
        for name, body in bodies(node).items():
            yield from _scoped_nodes(body, f"{scope}{node_label(node)}.{name}/")
        yield node, scope.removesuffix("/")


def bodies(node: ir.Node) -> dict[str, ir.Graph]:
    attributes = node.attributes.items()
    return {name: a.value for name, a in attributes if a.type == ir.AttributeType.GRAPH}


def constant_values(graph: ir.Graph, found: set[ir.Value] | None = None) -> set[ir.Value]:
    """The weights of a graph and its bodies, and whatever is computed from weights alone."""
    found = set() if found is None else found
    found.update(graph.initializers.values())
    for node in graph:
        for body in subgraphs(node):
            constant_values(body, found)
        if found.issuperset(dependencies(node)):
            found.update(node.outputs)
    return found


def descendants(graph: ir.Graph, nodes: set[ir.Node]) -> set[ir.Value]:
    """The values of a graph that depend on any of `nodes`, which may lie in its bodies."""
    found: set[ir.Value] = set()
    for node in graph:
        inner = (inside for body in subgraphs(node) for inside in body.all_nodes())
        if node in nodes or not found.isdisjoint(dependencies(node)) or not nodes.isdisjoint(inner):
            found.update(node.outputs)
    return found


def is_used(value: ir.Value) -> bool:
    return bool(value.name) and (bool(value.uses()) or value.is_graph_output())
