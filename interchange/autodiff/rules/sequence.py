"""Gradients of sequences and optionals.

The gradient of a sequence is a sequence of the same shapes. That of an optional is its element's.
"""

from collections.abc import Sequence
from itertools import compress

from interchange.autodiff.backward_step import Given, spread
from interchange.autodiff.cotangents import or_zeros, zeros_like
from interchange.autodiff.pullback import noise_types, pull_back
from interchange.autodiff.registry import Gradients, vjp
from interchange.builder import op
from interchange.builder.expression import Body, Call
from interchange.builder.value import Value
from interchange.errors import BuildError


@vjp("Optional", "OptionalGetElement")
def optional(g: Value, y: Value, x: Value, **_: object) -> Gradients:
    return g


@vjp("SequenceConstruct")
def construct(g: Value, y: Value, *elements: Value) -> Gradients:
    return [op.sequence_at(g, index) for index in range(len(elements))]


@vjp("SequenceAt")
def at(g: Value, y: Value, sequence: Value, position: Value) -> Gradients:
    others = op.sequence_erase(zeros_like(sequence), position)
    return op.sequence_insert(others, g, _from_front(position, op.sequence_length(sequence)))


@vjp("SequenceInsert")
def insert(
    g: Value, y: Value, sequence: Value, x: Value, position: Value | None = None
) -> Gradients:
    # The length comes from `g`, so that a loop which only appends need not save its sequence.
    index = -1 if position is None else _from_front(position, op.sub(op.sequence_length(g), 1))
    return op.sequence_erase(g, index), op.sequence_at(g, index)


@vjp("SequenceErase")
def erase(g: Value, y: Value, sequence: Value, position: Value | None = None) -> Gradients:
    if position is None:
        return op.sequence_insert(g, zeros_like(op.sequence_at(sequence, -1)))
    index = _from_front(position, op.sequence_length(sequence))
    return op.sequence_insert(g, zeros_like(op.sequence_at(sequence, index)), index)


@vjp("ConcatFromSequence")
def concat(g: Value, y: Value, sequence: Value, *, axis: int, new_axis: int) -> Gradients:
    if new_axis:
        return op.split_to_sequence(g, axis=axis, keepdims=0)
    (sizes,) = op.sequence_map(sequence, body=lambda x: op.gather(op.shape(x), [axis]))
    return op.split_to_sequence(g, op.concat_from_sequence(sizes, axis=0), axis=axis)


@vjp("SplitToSequence")
def split(
    g: Value, y: Value, x: Value, sizes: Value | None = None, *, axis: int, keepdims: int
) -> Gradients:
    return op.concat_from_sequence(g, axis=axis, new_axis=int(sizes is None and not keepdims))


@vjp("SequenceMap")
def map_(
    g: Given, y: Given, *inputs: Value, body: Body, call: Call, needed: Sequence[bool], masked: bool
) -> Gradients:
    if noise_types(body):
        raise BuildError("its body draws random numbers, which the backward pass cannot repeat.")
    is_given = [gradient is not None for gradient in g]
    wanted = list(compress((*body.arguments, *call.captures), needed))

    def backward(*elements: Value) -> list[Value]:
        arguments = elements[: len(inputs)]
        gradients = spread(elements[len(inputs) :], is_given)
        found = pull_back(body, arguments, [], gradients, wanted, masked)
        actual = dict(zip(body.arguments, arguments, strict=True))
        return [or_zeros(found.get(term), actual.get(term, Value(term))) for term in wanted]

    given = (gradient for gradient in g if gradient is not None)
    parts = op.sequence_map(*inputs, *given, body=backward)
    operands = (Value(term) for term in compress(call.operands, needed) if term)
    pairs = zip(parts, operands, strict=True)
    return spread((part if x.type.container else _total(part, x) for part, x in pairs), needed)


def _total(sequence: Value, like: Value) -> Value:
    """The sum of a sequence. A leading zero gives an empty one a sum too."""
    padded = op.sequence_insert(sequence, zeros_like(like), 0)
    return op.reduce_sum(op.concat_from_sequence(padded, axis=0, new_axis=1), [0], keepdims=0)


def _from_front(position: Value, length: Value) -> Value:
    index = op.cast(position, to="int64")
    return op.where(op.less(index, 0), op.add(index, length), index)
