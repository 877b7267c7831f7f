"""The rank of a sequence's elements, which its type does not hold, from how it was filled."""

from collections.abc import Sequence

from interchange.builder.expression import Call, Term


def element_rank(sequence: Term) -> int | None:
    """The rank of every tensor that may have been put into a sequence, if they agree."""
    ranks: set[int | None] = set()
    seen: set[Term] = set()
    pending: list[Term | int | None] = [sequence]
    while pending and None not in ranks:
        term = pending.pop()
        if term in seen:
            continue
        if not isinstance(term, Term):
            ranks.add(term)
        elif term.type.container is None:
            ranks.add(None if term.type.shape is None else len(term.type.shape))
        elif (call := term.call) is None or call.domain:
            ranks.add(None)
        else:
            seen.add(term)
            pending += _sources(call, call.outputs.index(term), seen)
    return ranks.pop() if len(ranks) == 1 else None


def _sources(call: Call, position: int, seen: set[Term]) -> Sequence[Term | int | None]:
    """The tensors and sequences whose contents one output holds, their rank, or None if unknown."""
    match call.op_type:
        case "SequenceConstruct" | "SequenceEmpty":
            return call.inputs
        case "Identity" | "SequenceErase":
            return call.inputs[:1]
        case "SequenceInsert":
            return call.inputs[:2]
        case "If" | "SequenceMap":
            return [body.results[position] for body in call.bodies]
        case "SplitToSequence":
            return [_rank_of_pieces(call)]
        case "Loop":
            seen.add(call.bodies[0].arguments[2 + position])  # It has one of these two sources.
            return [call.inputs[2 + position], call.bodies[0].results[1 + position]]
        case _:
            return [None]


def _rank_of_pieces(call: Call) -> int | None:
    whole, *sizes = call.inputs
    if whole is None or whole.type.shape is None:
        return None
    return len(whole.type.shape) - (not sizes and not call.attributes.get("keepdims", 1))
