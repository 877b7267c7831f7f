"""A faulty group of nodes as a model of its own, on which forms can be tried quickly."""

from collections.abc import Collection, Mapping
from functools import partial

import onnx_ir as ir

from executor.validation.against_runtimes.candidate import Candidate
from executor.validation.against_runtimes.child import RuntimeFailure
from executor.validation.graphs.submodels import cut_out, recorded
from executor.validation.numerics.expectation import Expectation
from executor.validation.numerics.reference import Feeds, Reference
from executor.validation.numerics.tolerance import (
    APPROXIMATION_SPACINGS,
    Tolerance,
    permitted_precision,
)
from interchange.builder.expression import Term
from interchange.graph.extraction import entries
from interchange.graph.flow import constant_values, upstream
from interchange.graph.queries import all_nodes, node_label, nodes_inside
from interchange.tensors import HALF_TYPES, onnx_type


def label(node: ir.Node) -> str:
    """As a fault names a node."""
    return f"{node_label(node)} ({node.op_type})"


class Piece:
    """A model with feeds. Any other model can be judged by what this one should give."""

    def __init__(self, model: ir.Model, feeds: Feeds) -> None:
        self.model, self._feeds = model, feeds
        self._expectation = Expectation(Reference(model), feeds)
        values = (value for node in all_nodes(model) for value in (*node.inputs, *node.outputs))
        types = {value.dtype.numpy() for value in values if value and value.dtype}
        halves = (dtype.name for dtype in HALF_TYPES & types)
        self._tolerance = Tolerance().computed_in(
            *halves, *map(permitted_precision, all_nodes(model))
        )

    @classmethod
    def around(
        cls,
        model: ir.Model,
        nodes: Collection[ir.Node],
        terms: Mapping[ir.Value, Term],
        feeds: Feeds,
    ) -> "Piece":
        """A node in a body comes with all of its If, Loop or Scan, and each with its constants."""
        graph = model.graph
        own = [n for n in graph if n in nodes or any(inner in nodes for inner in nodes_inside(n))]
        stored = upstream(constant_values(graph).intersection(entries(own)))
        kept = [n for n in graph if n in own or not stored.isdisjoint(n.outputs)]
        results = [
            v
            for n in own
            for v in n.outputs
            if v.is_graph_output() or any(use.node not in own for use in v.uses())
        ]
        read = [value for value in entries(kept) if not value.is_initializer()]
        arrays = recorded(partial(Reference(model).native, feeds), {*read}, None)
        named = {**feeds, **{value.name or "": x for value, x in arrays.items() if value}}
        example = cut_out(model, kept, results, named, ())
        shapes = {v.name: terms[v].type.public_shape for v in read if v in terms}
        for value in example.model.graph.inputs:
            # A form must hold for the sizes of the whole model, and not just for this sample's.
            if (shape := shapes.get(value.name)) is not None:
                value.shape = ir.Shape(shape)
        for value in example.model.graph.outputs:
            if (
                value.type is None
                and (term := next(terms.get(v) for v in results if v.name == value.name))
                and not term.type.container
            ):
                value.type = ir.TensorType(onnx_type(term.type.dtype))
        return cls(example.model, example.feeds)

    def is_right(self, model: ir.Model, candidate: Candidate) -> bool:
        try:
            results = candidate.run(model, self._feeds)
        except RuntimeFailure:
            return False
        assess = partial(
            self._expectation.assess,
            tolerance=candidate.allowed(self._tolerance),
            floor=APPROXIMATION_SPACINGS,
            trials=0,
        )
        return all(assess(name, results[name]).agrees for name in self._expectation.native)

    def seconds(self, model: ir.Model, candidate: Candidate) -> float | None:
        """The warm time of a model on these feeds, if it runs."""
        try:
            return candidate.warm_seconds(model, self._feeds)
        except RuntimeFailure:
            return None
