"""Checks that a model takes the sizes which it declares free, and which its module takes."""

from collections.abc import Iterator
from itertools import islice

import onnx_ir as ir

from executor.validation.against_module.check import ModuleCheck
from executor.validation.context import Context
from executor.validation.inputs.aimed import Aimed
from executor.validation.inputs.attempts import HEAVY_BYTES, Attempt
from executor.validation.inputs.free_sizes import FixedSize, fixing_value, question_sizes
from executor.validation.inputs.search import FeedSearch
from executor.validation.kinds import EXPECTED, REFERENCE, Cause, Diagnosis, NoteKind
from interchange.graph.flow import upstream
from interchange.graph.queries import declared_shape
from interchange.operators import traits

# A number in a module's code that is outside these is a rank, or too costly a size.
_TESTED_SIZES = range(6, 1025)
_MOST_TESTED, _MOST_REFUSED = 4, 6
_BAKED = "A size is baked into the graph"


def check_sizes(
    context: Context, search: FeedSearch, module: ModuleCheck | None
) -> Iterator[Aimed]:
    """Gives the samples at further sizes that this finds. Each is still to be checked."""
    findings, is_fixed = context.findings, False
    for found in question_sizes(search):
        if not isinstance(found, FixedSize):
            yield Aimed(_changes(search.tame, found), found.feeds)
            continue
        findings.sample = ""
        size = found.works.recipe.sizes[found.dimension]
        message = f"{found.dimension!r} is declared free, but works only at {size}"
        # Of two models, the first is the standard. A file that is as rigid as its module is true.
        is_meant = search.maker.prepared is not context.prepared or (
            not module.takes(found.fails.feeds) if module else found.is_width
        )
        if is_meant:
            findings.note(NoteKind.UNCHECKED, f"The dimension {message}", found.dimension)
            continue
        is_fixed = True
        message = f"{_BAKED}: the dimension {message}. {_failure(search, found.fails)}"
        findings.fault(found.value, REFERENCE, Cause.SIZE, message, diagnosis=Diagnosis.FIXED_SIZE)
    if (
        not is_fixed
        and search.maker.prepared is context.prepared
        and (found_value := _folded_batch(search))
    ):
        findings.sample, is_fixed = "", True
        message = f"{_BAKED}: this makes one row of the whole batch, which the outputs declare free"
        findings.fault(found_value, REFERENCE, Cause.SIZE, message, diagnosis=Diagnosis.FIXED_SIZE)
    if module and not search.tame.is_heavy:
        yield from islice(_beside_tests(search, module), _MOST_TESTED)
    refused = search.refused[:_MOST_REFUSED] if not is_fixed else ()
    if module and (fails := next((each for each in refused if module.takes(each.feeds)), None)):
        message = f"{_BAKED}: the module takes more than the file. {_failure(search, fails)}"
        value = fixing_value(search, search.tame, fails)
        findings.fault(value, EXPECTED, Cause.SIZE, message, diagnosis=Diagnosis.FIXED_SIZE)


def _folded_batch(search: FeedSearch) -> ir.Value | None:
    """A Reshape to a constant such as [1, -1] takes any batch, and so never fails."""
    prepared, sizes, shapes = search.maker.prepared, search.tame.recipe.sizes, search.tame.shapes
    for output in prepared.model.graph.outputs:
        key = (declared_shape(output) or [None])[0]
        if not isinstance(key, str) or not search.maker.dimensions.is_batch(key):
            continue
        if (rows := sizes[key]) > 1 and shapes.get(output, ())[:1] == (1,):
            before = upstream([output])
            for node in (node for node in prepared.scopes if node.outputs[0] in before):
                ends = [shapes.get(value, ())[:1] for value in (*node.inputs[:1], node.outputs[0])]
                if traits(node).is_view and traits(node).sizes and ends == [(rows,), (1,)]:
                    return node.outputs[0] if node.inputs[1] in prepared.constants else None
    return None


def _beside_tests(search: FeedSearch, module: ModuleCheck) -> Iterator[Aimed]:
    """A branch on a size leaves no trace in the file, but the module's code has the number."""
    dimensions, sizes = search.maker.dimensions, search.tame.recipe.sizes
    for number in filter(_TESTED_SIZES.__contains__, module.tested_numbers()):
        for key in sorted(dimensions.free, key=dimensions.is_batch):
            for size in number + 1, number:
                is_affordable = size * search.tame.bytes_computed < HEAVY_BYTES * sizes[key]
                if is_affordable and size > max(each[key] for each in search.worked[:2]):
                    attempt = search.at_sizes(dimensions.with_totals(sizes | {key: size}))
                    if attempt.is_meaningful:
                        yield Aimed(_changes(search.tame, attempt), attempt.feeds)


def _changes(before: Attempt, after: Attempt) -> str:
    sizes = after.recipe.sizes.items()
    return ", ".join(f"{key} = {n}" for key, n in sizes if n != before.recipe.sizes[key])


def _failure(search: FeedSearch, attempt: Attempt) -> str:
    return f"With {_changes(search.tame, attempt)}, it fails at {attempt.error}"
