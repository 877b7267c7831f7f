"""LSTM, GRU and RNN in another layout, one direction at a time, with masks, or as a loop."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from interchange.autodiff.axes import count_up, quotient
from interchange.autodiff.rules.recurrent import KINDS, Conversion, read_layer
from interchange.builder import op
from interchange.builder.calls import apply
from interchange.builder.sizes import as_shape, size_of
from interchange.builder.value import Value
from interchange.recurrent.activations import parse_activations
from interchange.recurrent.layer import swapped
from interchange.recurrent.unrolled import Unrolled
from interchange.transforms.forms.general import Results
from interchange.transforms.forms.indexing import at_steps, reversed_rows
from interchange.transforms.rewriting import equivalent

_LENGTHS = 4
_SHUT = 1e4  # Added to its input, this makes a sigmoid gate exactly 0 or 1.


def _cell(
    op_type: str, inputs: Sequence[Value | None], settings: dict[str, Any], count: int
) -> list[Value]:
    return list(apply(op_type, inputs, settings, count, lenient=True))


@equivalent(*KINDS)
def time_major(
    *inputs: Value | None, op_type: str, output_count: int, layout: int, **settings: Any
) -> Results:
    """time-major, between transposes"""
    if not layout:
        return None
    own = [x if x is None or at not in (0, 5, 6) else swapped(x) for at, x in enumerate(inputs)]
    y, *states = _cell(op_type, own, settings, output_count)
    return [op.transpose(y, perm=[2, 0, 1, 3]), *map(swapped, states)]


@equivalent(*KINDS)
def one_direction_each(
    *inputs: Value | None, op_type: str, output_count: int, direction: str, **settings: Any
) -> Results:
    """as one node for each direction"""
    if direction != "bidirectional":
        return None
    state_axis, halves = settings.get("layout", 0), []
    axes = (None, 0, 0, 0, None, state_axis, state_axis, 0)
    names = ("activations", "activation_alpha", "activation_beta")
    activations = parse_activations(*(settings.pop(name, ()) for name in names))
    for side, way in enumerate(("forward", "reverse")):
        own = [
            x if x is None or axis is None else op.gather(x, [side], axis=axis)
            for x, axis in zip(inputs, axes, strict=False)
        ]
        fields = zip(
            *activations[side * len(activations) // 2 :][: len(activations) // 2], strict=True
        )
        lists = {
            name: [x for x in field if x is not None]
            for name, field in zip(names, fields, strict=False)
        }
        chosen = settings | {name: given for name, given in lists.items() if given}
        halves.append(_cell(op_type, own, chosen | {"direction": way}, output_count))
    joins = (state_axis + 1, state_axis, state_axis)
    return [op.concat(a, b, axis=axis) for a, b, axis in zip(*halves, joins, strict=False)]


@equivalent(*KINDS)
def with_masks(
    x: Value,
    w: Value,
    *rest: Value | None,
    op_type: str,
    output_count: int,
    direction: str,
    layout: int,
    **settings: Any,
) -> Results:
    """forwards and without lengths, with masks and gathers around it"""
    others = [*rest, *[None] * _LENGTHS][: max(len(rest), _LENGTHS - 1)]
    given, others[_LENGTHS - 2] = others[_LENGTHS - 2], None
    if given is None or layout or direction == "bidirectional":
        return None
    lengths = op.cast(given, to=np.int64)
    is_real = op.unsqueeze(op.unsqueeze(count_up(size_of(x, 0)), [1]) < lengths, [2])
    x = op.where(is_real, reversed_rows(x, lengths) if direction == "reverse" else x, 0)
    if output_count > 2:
        if settings.keys() & {"activations", "clip", "input_forget"}:
            return None
        # A cell state is no output of a step, so one more feature holds it still in the padding.
        by_gate = np.array([[-_SHUT], [0], [_SHUT], [0]], w.dtype)
        gates = op.expand(by_gate, as_shape([4, quotient(size_of(w, 1), 4)])).reshape(1, -1, 1)
        x, w = op.concat(x, op.cast(~is_real, to=x.dtype), axis=2), op.concat(w, gates, axis=2)
    y, *states = _cell(op_type, [x, w, *others], settings, output_count)
    y = op.where(is_real, op.squeeze(y, [1]), 0)
    last = at_steps(y, op.unsqueeze(op.max(lengths - 1, 0), [0]))
    y = reversed_rows(y, lengths) if direction == "reverse" else y
    is_started = op.unsqueeze(lengths > 0, [1])
    cells = (op.where(is_started, c, 0) for c in states[1:])
    return [op.unsqueeze(y, [1]), last, *cells][:output_count]


@equivalent(*KINDS)
def as_scan(*inputs: Value | None, op_type: str, output_count: int, **settings: Any) -> Results:
    """as a Scan over its steps"""
    assert inputs[0] is not None
    convert = Conversion(inputs[0].dtype, settings.get("layout", 0))
    (y, *states), _ = Unrolled(read_layer(KINDS[op_type], convert, inputs, **settings)).forward()
    return [convert.out(y, [2, 0, 1, 3]), *map(convert.out, states)][:output_count]
