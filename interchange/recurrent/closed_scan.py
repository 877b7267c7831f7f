"""A Scan whose body reads nothing from outside but stored tensors, which OpenVINO requires."""

from collections.abc import Callable, Sequence

from interchange import op
from interchange.builder.bodies import trace
from interchange.builder.expression import Call, Origin, Term, ancestors
from interchange.builder.replay import replay, replay_call
from interchange.builder.value import Value

# Runtimes compute these once, while they load a model, if all their inputs are stored.
_FOLDED = {
    *("Add", "Cast", "Concat", "Gather", "Identity", "MatMul", "Pad", "Reshape", "Slice"),
    *("Split", "Squeeze", "Transpose", "Unsqueeze"),
}


def closed_scan(
    body: Callable[..., Sequence[Value]],
    states: Sequence[Value],
    sequences: Sequence[Value],
    *,
    reverse: bool,
) -> tuple[Sequence[Value], Sequence[Value]]:
    """The last states and the stacked other results of `body`, along the first axis.

    An outer value that only rearranges stored weights is rearranged in the body instead, where
    onnxruntime still folds it and packs it for its products. Any other travels as one more state.
    """
    slices = [x.type.with_shape(x.type.shape and x.type.shape[1:]) for x in sequences]
    traced = trace(body, [*(state.type for state in states), *slices])
    folded = [term for term in traced.captures if _is_folded(term)]
    carried = [term for term in traced.captures if term not in folded]
    count, total = len(states), len(states) + len(carried)

    def closed(*arguments: Value) -> list[Value]:
        constants = arguments[count:total]
        terms = {term: value.term for term, value in zip(carried, constants, strict=True)}
        for call in ancestors(folded)[1]:
            terms.update(zip(call.outputs, (v.term for v in replay_call(call, terms)), strict=True))
        results = replay(traced, *arguments[:count], *arguments[total:], replacing=terms)
        return [*results[:count], *constants, *results[count:]]

    emitted = len(traced.results) - count
    results = op.scan(
        *states,
        *map(Value, carried),
        *sequences,
        body=closed,
        num_scan_inputs=len(sequences),
        scan_input_directions=[1] * len(sequences) if reverse else None,
        scan_output_directions=[1] * emitted if reverse else None,
    )
    return results[:count], results[total:]


def _is_folded(term: Term) -> bool:
    def folds(call: Call | None) -> bool:
        return call is not None and call.op_type in _FOLDED and not call.domain

    sources, _ = ancestors([term], stop=lambda source: not folds(source.call))
    return all(folds(t.call) or t.origin in (Origin.INITIALIZER, Origin.CONSTANT) for t in sources)
