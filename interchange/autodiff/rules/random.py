"""Gradients of operators that draw at random."""

from collections.abc import Sequence

import numpy as np

from interchange.autodiff.dtypes import converted
from interchange.autodiff.masking import only_where
from interchange.autodiff.registry import Gradients, discrete, vjp
from interchange.builder import op
from interchange.builder.expression import Call, Origin, Term
from interchange.builder.known_values import exact_value
from interchange.builder.leaves import constant
from interchange.builder.sizes import reshape_like
from interchange.builder.types import Type
from interchange.builder.value import Value

discrete("Bernoulli", "Multinomial", "RandomNormalLike", "RandomUniformLike")


@vjp("Dropout")
def dropout(
    gs: Sequence[Value],
    ys: Sequence[Value],
    x: Value,
    ratio: Value | None = None,
    training: Value | None = None,
    *,
    call: Call,
    seed: int | None,
) -> Gradients:
    known = None if training is None else exact_value(training.term)
    if training is None or (known is not None and not known.any()):
        return gs[0]
    given = constant(0.5, x.dtype) if ratio is None else ratio
    is_on = converted(training, x.dtype)
    kept = 1 - converted(given, x.dtype) * is_on

    def of_ratio() -> Value:
        total = op.reduce_sum(gs[0] * ys[0], keepdims=0) * is_on / kept
        return converted(reshape_like(total, given), given.dtype)

    return only_where(_mask(call) | ~training, gs[0] / kept), of_ratio


def _mask(call: Call) -> Value:
    # The node itself must give the mask, since a second one would draw another.
    if len(call.outputs) == 1:
        of = Type(np.dtype(bool), call.outputs[0].type.shape)
        call.outputs += (Term(of, Origin.CALL, call=call, scope=call.scope),)
    return Value(call.outputs[1])
