"""The rank of a sequence's elements, which its type does not hold, from how it was filled."""

from collections.abc import Mapping, Sequence
from typing import Any

from interchange.builder.expression import Call, Term


def rank_from_sequence(op_type: str, sequence: Term, attributes: Mapping[str, Any]) -> int | None:
    """The rank of the tensor that SequenceAt or ConcatFromSequence makes."""
    rank = element_rank(sequence) if op_type in ("ConcatFromSequence", "SequenceAt") else None
    return None if rank is None else rank + attributes.get("new_axis", 0)


def element_rank(sequence: Term) -> int | None:
    """The rank of every tensor that may have been put into a sequence, if they agree."""
    ranks: set[int | None] = set()
    seen: set[Term] = set()
    pending: list[Term | None] = [sequence]
    while pending and None not in ranks:
        term = pending.pop()
        if term in seen:
            continue
        if term is not None and term.type.container is None:
            ranks.add(None if term.type.shape is None else len(term.type.shape))
        elif term is None or (call := term.call) is None or call.domain:
            ranks.add(None)
        elif call.op_type == "SplitToSequence":
            ranks.add(_rank_of_pieces(call))
        else:
            position = call.outputs.index(term)
            pending += _sources(call, position)
            seen.add(term)
            if call.op_type == "Loop":  # What its body takes has one of those two sources.
                seen.add(call.bodies[0].arguments[2 + position])
    return ranks.pop() if len(ranks) == 1 else None


def _sources(call: Call, position: int) -> Sequence[Term | None]:
    """The tensors and sequences whose contents one output holds. None stands for unknown ones."""
    match call.op_type:
        case "SequenceConstruct" | "SequenceEmpty":
            return call.inputs
        case "Identity" | "SequenceErase":
            return call.inputs[:1]
        case "SequenceInsert":
            return call.inputs[:2]
        case "If" | "SequenceMap":
            return [body.results[position] for body in call.bodies]
        case "Loop":
            return [call.inputs[2 + position], call.bodies[0].results[1 + position]]
        case _:
            return [None]


def _rank_of_pieces(call: Call) -> int | None:
    whole, *sizes = call.inputs
    if whole is None or whole.type.shape is None:
        return None
    return len(whole.type.shape) - (not sizes and not call.attributes.get("keepdims", 1))
