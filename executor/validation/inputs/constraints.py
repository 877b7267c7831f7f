"""Which values the nodes that read an input can take, and which of them decide a branch."""

from collections.abc import Iterator
from dataclasses import dataclass

import onnx_ir as ir

from interchange.graph.constants import constant
from interchange.graph.moves import branch_results, moves, readers, unmoved
from interchange.operators import Domain, traits
from interchange.signatures.roles import element_readers, vocabulary

# Audio comes at these rates and no others, so the rates beside one are its neighbours here.
SAMPLE_RATES = (8000, 16000, 22050, 24000, 32000, 44100, 48000)
# Random draws get past lower thresholds by themselves, and show more than a constant does.
_LEAST_THRESHOLD = 50
# A condition that tests for more than this is not about a size that is worth a run.
_LARGEST_TESTED_SIZE = 4096


@dataclass(frozen=True)
class Constraints:
    domain: Domain | None
    vocabulary: int | None
    """The size of the smallest table that the input indexes."""
    choices: tuple[float, ...]
    """Values on both sides of the conditions that If nodes put to the input."""

    @classmethod
    def of(cls, value: ir.Value) -> "Constraints":
        uses = list(element_readers(value))
        domains = {traits(node).domains.get(index) for node, index in uses}
        choices = (choice for use in uses for choice in _choices(*use))
        domain = next((domain for domain in Domain if domain in domains), None)
        return cls(domain, vocabulary(uses), tuple(dict.fromkeys(choices)))


def tested_sizes(graph: ir.Graph) -> list[int]:
    """The sizes that If conditions may be testing for."""
    tests = (
        node for node in graph.all_nodes() if traits(node).compares and _decides_a_branch(node)
    )
    numbers = (x for node in tests for index in (0, 1) for x in _compared_values(node, index))
    return list(
        dict.fromkeys(x for x in numbers if type(x) is int and 0 < x <= _LARGEST_TESTED_SIZE)
    )


def is_branching(node: ir.Node) -> bool:
    return bool(node.outputs and branch_results(node.outputs[0]))


def _choices(node: ir.Node, index: int) -> Iterator[float]:
    facts = traits(node)
    if is_branching(node) or (facts.logical and _decides_a_branch(node)):
        yield from (1, 0)
    elif facts.compares and _decides_a_branch(node):
        yield from _compared_values(node, index)
    elif not index and (facts.reduces or (facts.elementwise and facts.exact)):
        # The level of a signal, which a constant of that size has too.
        later = (choice for use in element_readers(node.outputs[0]) for choice in _choices(*use))
        yield from (choice for choice in later if abs(choice) > _LEAST_THRESHOLD)


def _compared_values(node: ir.Node, index: int) -> Iterator[float]:
    """The constant that a comparison tests its input `index` against, and the values beside it."""
    other = node.inputs[1 - index]
    array = None if other is None else constant(unmoved(other), most=1)
    if array is None or not array.size or array.dtype.kind not in "biuf":
        return
    yield (number := array.item())
    if number in SAMPLE_RATES:
        at = SAMPLE_RATES.index(number)
        yield from (rate for rate in SAMPLE_RATES[max(at - 1, 0) : at + 2] if rate != number)
    else:
        yield from (number + 1, number - 1)


def _decides_a_branch(node: ir.Node) -> bool:
    def passes(node: ir.Node, index: int) -> bool:
        facts = traits(node)
        return moves(node, index) or facts.logical or (facts.reduces and index in facts.chooses)

    return any(is_branching(reader) for reader, _ in readers(node.outputs[0], passes))
