"""Follows a tensor's elements through the nodes that only move or cast them."""

from collections.abc import Callable, Iterator
from typing import TypeAlias

import onnx_ir as ir

from interchange.graph.queries import dependencies, subgraphs
from interchange.operators import traits

Passes: TypeAlias = Callable[[ir.Node, int], bool]
"""Whether a walk goes through a node, between the input at a position and the outputs."""


def moves(node: ir.Node, index: int) -> bool:
    return index in traits(node).moves


def readers(value: ir.Value, through: Passes = moves) -> Iterator[tuple[ir.Node, int]]:
    """Each node that a value's elements reach, with the input that they reach it by.

    The nodes that move them count too. The walk enters bodies and leaves them again.
    """
    root, reached, seen = value.graph, [value], {value}
    for value in reached:
        following = _leaving(value, root)
        for node, index in value.uses():
            yield node, index
            following += node.outputs if through(node, index) else _entering(node, index)
        reached += [later for later in dict.fromkeys(following) if later not in seen]
        seen.update(following)


def _entering(node: ir.Node, index: int) -> list[ir.Value]:
    """What the bodies of a Loop or Scan call an input. The first Scan had one input more."""
    if not traits(node).control_flow or index in traits(node).sizes:
        return []
    places = ((b, index - max(0, len(node.inputs) - len(b.inputs))) for b in subgraphs(node))
    return [body.inputs[at] for body, at in places if at >= 0]


def _leaving(value: ir.Value, root: ir.Graph | None) -> list[ir.Value]:
    """What a body's output is called outside. A Loop keeps the first, its condition, to itself."""
    if root is None or (body := value.graph) in (None, root) or not value.is_graph_output():
        return []
    owners = (n for n in root.all_nodes() if traits(n).control_flow and body in subgraphs(n))
    pairs = (zip(body.outputs[::-1], n.outputs[::-1], strict=False) for n in owners if body)
    return [outer for inner, outer in next(pairs, ()) if inner is value]


def origins(value: ir.Value, through: Passes = moves) -> Iterator[ir.Value]:
    """The values that a value's elements were moved from, in whichever branch of an If."""

    def earlier(value: ir.Value, node: ir.Node) -> list[ir.Value] | None:
        return _passed_inputs(node, through) or branch_results(value) or None

    return _ends(value, earlier)


def unmoved(value: ir.Value, through: Passes = moves) -> ir.Value:
    """A value before it was moved or cast, as far back as it has just one origin."""
    while (node := value.producer()) and len(moved := _passed_inputs(node, through)) == 1:
        (value,) = moved
    return value


def _passed_inputs(node: ir.Node, through: Passes) -> list[ir.Value]:
    return [v for index, v in enumerate(node.inputs) if v is not None and through(node, index)]


def sources(value: ir.Value) -> Iterator[ir.Value]:
    """The inputs and constants that a value's elements are computed from.

    What gives only a shape, or says where to move elements, does not count.
    """

    def earlier(value: ir.Value, node: ir.Node) -> list[ir.Value] | None:
        facts = traits(node)
        if facts.moves or facts.unread:
            inputs = ((i, v) for i, v in enumerate(node.inputs) if i not in facts.unread)
            return [v for i, v in inputs if v is not None and (not facts.moves or i in facts.moves)]
        return dependencies(node) or None

    return _ends(value, earlier)


def branch_results(value: ir.Value) -> list[ir.Value]:
    """What each branch gives for an output of an If. For any other value, nothing."""
    node = value.producer()
    if node is None or not traits(node).control_flow:
        return []
    return [body.outputs[value.index() or 0] for body in subgraphs(node) if not body.inputs]


def _ends(
    start: ir.Value, earlier: Callable[[ir.Value, ir.Node], list[ir.Value] | None]
) -> Iterator[ir.Value]:
    """The values where a walk upstream stops: no node computes them, or `earlier` gives None."""
    reached, seen = [start], {start}
    for value in reached:
        if (node := value.producer()) is None or (found := earlier(value, node)) is None:
            yield value
        else:
            reached += [source for source in dict.fromkeys(found) if source not in seen]
            seen.update(found)
