"""Finds the dimensions that are declared free but work at one size only."""

from collections.abc import Iterator
from typing import NamedTuple

import onnx_ir as ir

from executor.validation.inputs.attempts import Attempt
from executor.validation.inputs.search import FeedSearch
from interchange.graph.flow import first_output, upstream
from interchange.operators import traits


class FixedSize(NamedTuple):
    dimension: str
    works: Attempt
    fails: Attempt
    value: ir.Value
    """The result of the node that fixes it."""
    is_width: bool
    """It counts the features that weights are made for, so no other size could make sense."""


def question_sizes(search: FeedSearch) -> Iterator[Attempt | FixedSize]:
    """For each dimension that has had one size so far, a run at another, or why there is none."""
    known, dimensions = search.tame, search.maker.dimensions
    for key in dimensions.free:
        # A size of 1 proves little, since it broadcasts against a size that is fixed.
        is_trusted = known.is_heavy and dimensions.is_batch(key)
        if len({sizes[key] for sizes in search.worked if is_trusted or sizes[key] > 1}) > 1:
            continue
        failures = []
        for sizes in dimensions.changes(known.recipe.sizes, key):
            if (attempt := search.at_sizes(sizes)).error is None:
                yield attempt
                break
            failures.append(attempt)
        else:
            value = fixing_value(search, known, failures[0])
            is_width = traits(value.producer()).accumulates and not dimensions.is_batch(key)
            yield FixedSize(key, known, failures[0], value, is_width)


def fixing_value(search: FeedSearch, works: Attempt, fails: Attempt) -> ir.Value:
    """The node that fails, or one before it that has folded the new size into another axis."""
    prepared = search.maker.prepared
    if (failing := prepared.node_named_in(fails.error or "")) is None:
        return prepared.model.graph.outputs[0]
    changes = {(works.recipe.sizes[k], n) for k, n in fails.recipe.sizes.items()}
    before = upstream(filter(None, failing.inputs))
    for node in prepared.scopes:
        facts, result = traits(node), node.outputs[0]
        if result not in before or not facts.is_view or not facts.sizes:
            continue
        if prepared.constants.issuperset(filter(None, node.inputs[1:])):
            shapes = (a.shapes.get(v, ()) for v in (node.inputs[0], result) for a in (works, fails))
            read, misread, given, misgiven = shapes
            came = {(a, b) for a, b in zip(read, misread, strict=False) if a != b} & changes
            went = set(zip(given, misgiven, strict=False))
            if any((old, new) not in went and (old, old) in went for old, new in came):
                return result
    return first_output(failing)
