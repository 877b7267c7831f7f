"""Cuts a layer out of the second model, to show how it differs from the first."""

from collections.abc import Sequence
from functools import partial

import onnx_ir as ir

from executor.validation.against_model.pair import ModelPair
from executor.validation.graphs.submodels import Example, cut_out, declare_rank, recorded
from executor.validation.numerics.casting import forced_like, like
from executor.validation.numerics.reference import Feeds
from interchange.graph.extraction import entries
from interchange.graph.flow import upstream


def layer_of(value: ir.Value, paired: set[ir.Value]) -> list[ir.Node]:
    """The nodes that compute a value from the last paired tensors."""
    between = upstream([value], paired | set(value.graph.inputs if value.graph else ()))
    return [node for node in value.graph or () if not between.isdisjoint(node.outputs)]


def layer_example(
    models: ModelPair, feeds: Feeds, value: ir.Value, nodes: Sequence[ir.Node], trip: int
) -> Example:
    """A layer of the second model, with the first model's values."""
    trip = max(trip, 1)
    sources = {v: models.alignment.pairs.get(v) for v in (*entries(nodes), value)}
    first = partial(models.first.reference.native, feeds)
    theirs = recorded(first, set(sources.values()), sources[value], trip)
    own = models.feeds_for_second(feeds)
    mine = recorded(partial(models.second.reference.native, own), set(sources), value, trip)
    values = own | {
        v.name or "": forced_like(theirs.get(match, mine.get(v)), mine.get(v))
        for v, match in sources.items()
        if v in mine or match in theirs
    }
    constants = {constant.name or "" for constant in models.second.constants} - own.keys()
    example = cut_out(models.second.model, nodes, [value], values, constants)
    result = mine.get(value)
    example.expected = {value.name or "": like(theirs.get(sources[value], result), result)}
    declare_rank(example.model.graph.outputs[0], result)  # It may be unlike the expected one.
    return example
