"""The loss of connectionist temporal classification, by the forward algorithm in a Scan."""

import math

from interchange.builder import op
from interchange.builder.assertions import zero_unless
from interchange.builder.calls import assume
from interchange.builder.marks import detach
from interchange.builder.types import may_be_equal
from interchange.builder.value import Operand, Value
from interchange.errors import BuildError
from interchange.ops.arguments import integers
from interchange.ops.creation import arange, full_like
from interchange.ops.losses import reduced
from interchange.ops.padding import pad
from interchange.ops.promotion import to, widened
from interchange.ops.shape import stack

__all__ = ["ctc_loss"]

_NEVER = -1e30  # Stands for log(0), since differences of infinities would be NaN.


def ctc_loss(
    log_probs: Operand,
    targets: Operand,
    input_lengths: Operand,
    target_lengths: Operand,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Value:
    """Minus the log-probability of all the alignments of each target with its frames.

    Args:
        log_probs: [time, batch, classes], or [time, classes] for one sequence.
        targets: Classes [batch, longest], padded with anything, or all of them in one vector.
        input_lengths: The number of frames of each sequence.
        target_lengths: The number of classes in each target.
        blank: The class that stands for no output.
        reduction: For `mean`, each loss is first divided by its target's length.
        zero_infinity: Whether a target that cannot fit its frames costs 0 and not infinity. Either
            way its gradient is 0.
    """
    (given,), dtype = widened(log_probs)
    labels = integers(targets, "targets")
    frames, lengths = (integers(n, "A length").flatten() for n in (input_lengths, target_lengths))
    logs = given[:, None] if given.ndim == 2 else given
    batches = [frames.shape, lengths.shape, labels.shape[:1] if labels.ndim == 2 else None]
    if (
        logs.ndim != 3
        or labels.ndim not in (1, 2)
        or not all(may_be_equal(batch, logs.shape[1:2]) for batch in batches)
        or blank < 0
        or (isinstance(logs.shape[2], int) and blank >= logs.shape[2])
    ):
        raise BuildError(
            "ctc_loss needs [time, batch, classes], targets [batch, longest], two lengths [batch] "
            f"and a blank among the classes, but got {given.type}, {labels.type}, {frames.type}, "
            f"{lengths.type} and {blank}."
        )
    states = _states(labels, lengths, blank, logs)
    wrong = (frames < 0) | (frames > logs.size(0))
    frames = frames + zero_unless(wrong, "input_lengths must be at most the number of frames")
    alphas = pad(_forward(logs, states, frames), [1, 0], value=_NEVER)
    # A path ends on the last class, or on the blank after it.
    total = _log_sum(*(alphas.gather(1, lengths[:, None] * 2 + at) for at in (0, 1))).squeeze(1)
    losses = op.where(total < _NEVER / 2, 0 if zero_infinity else math.inf, -total)
    if reduction == "mean":
        losses = losses / op.max(lengths, 1)
    return reduced(losses if given.ndim == 3 else losses.squeeze(0), reduction, dtype)


def _states(labels: Value, lengths: Value, blank: int, logs: Value) -> Value:
    """The class of each state of a path, [batch, 2 * longest + 1]: blanks around every label."""
    starts = lengths.cumsum(0) - lengths
    room = labels.size(-1) - (0 if labels.ndim == 2 else starts)
    zero = zero_unless((lengths < 0) | (lengths > room), "target_lengths must fit the targets")
    places = arange(labels.size(1) if labels.ndim == 2 else lengths.amax())
    is_real = places < lengths[:, None] + zero
    if labels.ndim == 1:
        labels = op.gather(labels, op.where(is_real, places + starts[:, None], 0))
    labels = op.where(is_real, labels, blank)
    labels += zero_unless((labels < 0) | (labels >= logs.size(2)), "each target must be a class")
    states = pad(stack([full_like(labels, blank), labels], 2).flatten(1), [0, 1], value=blank)
    return states.reshape(logs.size(1), states.size(1))


def _forward(logs: Value, states: Value, frames: Value) -> Value:
    """The log-probability of being in each state after a sequence's last frame."""
    emitted = op.gather_elements(logs, states.expand(logs.size(0), -1, -1), axis=2)
    is_running = arange(logs.size(0))[:, None, None] < frames[:, None]
    emitted = op.where(is_running, op.max(emitted, _NEVER), 0)
    # A path may jump over a blank, unless that parts two equal labels.
    jumps = to(states == _shifted(states, 2, -1), logs.dtype) * _NEVER
    start = (to(arange(states.size(1)) > 0, logs.dtype) * _NEVER).expand_as(states)

    def step(alphas: Value, scores: Value, running: Value) -> Value:
        arriving = _log_sum(alphas, _shifted(alphas, 1), _shifted(alphas, 2) + jumps)
        return assume(op.where(running, arriving + scores, alphas), alphas.type)

    return op.scan(start, emitted, is_running, body=step, num_scan_inputs=2)[0]


def _shifted(x: Value, count: int, fill: float = _NEVER) -> Value:
    return assume(pad(x, [count, 0], value=fill)[:, :-count], x.type)


def _log_sum(*terms: Value) -> Value:
    largest = detach(op.max(*terms))
    return largest + op.log(op.sum(*(op.exp(term - largest) for term in terms)))
