"""Keeps the zeros that Where gives its unchosen branch exact.

In `where(x > 0, x * log(x), 0)` the chain rule multiplies those zeros by NaN. Guarding every
product would slow all models down, so the guard is added only behind a Where, as far back as the
zeros keep their places.
"""

from interchange import op
from interchange.builder.expression import Call
from interchange.builder.value import Value

_MIXING = frozenset({"Conv", "ConvTranspose", "Einsum", "Gemm", "GRU", "LSTM", "MatMul", "RNN"})


def masks_its_inputs(call: Call, *, is_masked: bool) -> bool:
    """Whether the gradients of a call's inputs hold zeros from a Where."""
    return call.op_type == "Where" or (is_masked and call.op_type not in _MIXING)


def guarded(product: Value, g: Value) -> Value:
    """A product of `g`, with zero times anything made zero.

    Only NaN is replaced: a zero of `g` may be a coincidence, with a derivative of its own.
    """
    return op.where(op.is_nan(product) & op.equal(g, 0), 0, product)


def only_where(condition: Value, g: Value) -> Value:
    return op.where(condition, g, 0)


def nonzero(x: Value) -> Value:
    """`x` with ones for its zeros, as a divisor."""
    return op.where(op.equal(x, 0), 1, x)
