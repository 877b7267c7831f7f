"""Gradients of LSTM, GRU and RNN, by backpropagation through time."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from interchange.autodiff.registry import Gradients, vjp
from interchange.builder import op
from interchange.builder.expression import Call
from interchange.builder.sizes import rank_of, size_of
from interchange.builder.value import Value
from interchange.errors import BuildError, suggestion
from interchange.recurrent.activations import parse_activations
from interchange.recurrent.layer import GRU, LSTM, REVERSALS, RNN, CellType, Layer
from interchange.recurrent.unrolled import Unrolled, supersede

KINDS = {kind.op_type: kind for kind in (LSTM, GRU, RNN)}
_RANKS = (3, 3, 3, 2, 1, 3, 3, 2)
_SWAP = [1, 0, 2]


@vjp(*KINDS)
def recurrent(
    g: Sequence[Value | None],
    y: Sequence[Value],
    *inputs: Value | None,
    call: Call,
    needed: Sequence[bool],
    **_: Any,
) -> Gradients:
    kind = KINDS[call.op_type]
    convert = Conversion(y[0].dtype, call.attributes.get("layout", 0))
    unrolled = Unrolled(read_layer(kind, convert, inputs, **call.attributes))
    # R, B and the peepholes are the inputs 2, 3 and 7.
    outputs, tapes = unrolled.forward(factors=True, operands=any((*needed[2:4], *needed[7:])))
    supersede(y, [convert.out(outputs[0], [2, 0, 1, 3]), *map(convert.out, outputs[1:])], tapes)
    dy, *finals = map(_with_rank, (*g, None, None), (4, *[3] * kind.states))
    d = unrolled.backward(tapes, [convert.into(dy, [1, 2, 0, 3]), *map(convert.into, finals)])
    dw, dr, db, dp = (
        w if w is None else convert.out(w, None) for w in (d.w, d.r, d.b, d.peepholes)
    )
    return convert.out(d.x), dw, dr, db, None, *map(convert.out, d.states), dp


def _with_rank(x: Value | None, rank: int) -> Value | None:
    """The same tensor with a known rank, which runtimes need inside a Scan."""
    return x if x is None or rank_of(x) is not None else op.reshape(x, [0] * rank)


class Conversion:
    """To and from the form in which the rule computes: time-major, and at least float32."""

    def __init__(self, dtype: np.dtype[Any], layout: int) -> None:
        if layout not in (0, 1):
            raise BuildError(f"layout must be 0 or 1, not {layout}.")
        self._dtype, self._layout = dtype, layout

    def into(self, x: Value | None, perm: list[int] | None = _SWAP) -> Value | None:
        return None if x is None else self._converted(x, np.float32, perm)

    def out(self, x: Value, perm: list[int] | None = _SWAP) -> Value:
        return self._converted(x, self._dtype, perm)

    def _converted(self, x: Value, dtype: Any, perm: list[int] | None) -> Value:
        x = op.cast(x, to=dtype) if self._dtype.itemsize < 4 else x
        return op.transpose(x, perm=perm) if perm and self._layout else x


def read_layer(
    kind: CellType,
    convert: Conversion,
    inputs: Sequence[Value | None],
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> Layer:
    if direction not in REVERSALS:
        raise BuildError(f"direction cannot be {direction!r}. {suggestion(direction, REVERSALS)}")
    if clip is not None and not clip > 0:
        raise BuildError(f"clip must be positive, not {clip}; leave it out for no clipping.")
    defaults = kind.activations * len(REVERSALS[direction])
    names = activations or defaults
    if len(names) != len(defaults):
        raise BuildError(f"{direction} needs {len(defaults)} activations, not {len(names)}.")
    x, w, r, b, lengths, h, c, p = map(_with_rank, (*inputs, *[None] * 5), _RANKS)
    x, h, c = map(convert.into, (x, h, c))
    w, r, b, p = (convert.into(weights, None) for weights in (w, r, b, p))
    if x is None or w is None or r is None:
        raise BuildError("X, W and R are required.")
    return Layer(
        kind,
        direction,
        hidden_size or size_of(r, 2),
        x,
        w,
        r,
        b,
        lengths,
        (h, c)[: kind.states],
        parse_activations(names, activation_alpha, activation_beta),
        p,
        clip,
        bool(input_forget),
        bool(linear_before_reset),
    )
