"""The losses that `training_step` knows by name. Each is a mean, and asks for its target input."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol, TypeAlias

import numpy as np

from interchange import ops
from interchange.builder import op
from interchange.builder.types import Type
from interchange.builder.value import Value
from interchange.errors import InputError
from interchange.ops.promotion import INT64
from interchange.tensors import Array


class MakeTarget(Protocol):
    def __call__(self, of: Type, name: str = "target", default: Array | None = None) -> Value:
        """A new input of the step."""


Loss: TypeAlias = Callable[[Value, MakeTarget], Value]

IGNORED_CLASS = -100


def _of_classes(function: Callable[..., Value], scores: Value, make_target: MakeTarget) -> Value:
    """Classes lie on the last axis. A batch that is all padding costs 0, where PyTorch has NaN."""
    if not scores.type.shape:
        raise InputError(
            f"{function.__name__} needs logits with a last axis of classes, not {scores.type}."
        )
    return _mean(function, scores, make_target(Type(INT64, scores.type.shape[:-1])))


def _mean(function: Callable[..., Value], scores: Value, target: Value) -> Value:
    total = function(scores[None].flatten(0, -2), target.flatten(), reduction="sum")
    return total / target.ne(IGNORED_CLASS).sum().clamp(min=1)


def _next_token(logits: Value, make_target: MakeTarget) -> Value:
    """The target is the tokens themselves, as `labels` are in transformers."""
    if logits.type.shape is None or logits.ndim != 3:
        raise InputError(f"next_token needs logits [batch, time, tokens], not {logits.type}.")
    tokens = make_target(Type(INT64, logits.type.shape[:2]))
    return _mean(_lean_cross_entropy, logits, ops.pad(tokens[:, 1:], [0, 1], value=IGNORED_CLASS))


@ops.custom_gradient
def _lean_cross_entropy(logits: Value, target: Value, *, reduction: str) -> Any:
    """Over a vocabulary, each tensor of the usual backward pass is larger than all of a layer's."""
    counts = target.ne(IGNORED_CLASS)[:, None]

    def backward(g: Value) -> tuple[Value, None]:
        shares, chosen = op.softmax(logits), ops.where(counts, target[:, None], 0)
        less = op.gather_elements(shares, chosen, axis=1) - 1
        return op.scatter_elements(shares, chosen, less, axis=1) * (g * counts), None

    return ops.cross_entropy(logits, target, reduction=reduction), backward


def _of_values(function: Callable[..., Value], prediction: Value, make_target: MakeTarget) -> Value:
    return function(prediction, make_target(prediction.type))


def _ctc(logits: Value, make_target: MakeTarget) -> Value:
    """The blank is class 0, and targets are padded with -100. By default every frame counts."""
    if logits.type.shape is None or logits.ndim != 3:
        raise InputError(f"ctc needs logits [batch, time, classes], not {logits.type}.")
    target = make_target(Type(INT64, (logits.type.shape[0], "labels")))
    given = make_target(Type(INT64, logits.type.shape[:1]), "frames", np.array([-1]))
    return padded_ctc(logits, target, given)


def padded_ctc(logits: Value, target: Value, given: Value | None = None, blank: int = 0) -> Value:
    """`given` has each row's number of frames, or -1 for all."""
    frames = ops.full([logits.size(0)], logits.size(1))
    frames = frames if given is None else ops.where(given < 0, frames, given)
    lengths = target.ne(IGNORED_CLASS).sum(1)
    return ops.ctc_loss(logits.log_softmax(-1).transpose(0, 1), target, frames, lengths, blank)


LOSSES: dict[str, Loss] = {
    "cross_entropy": partial(_of_classes, ops.cross_entropy),
    "binary_cross_entropy": partial(_of_values, ops.binary_cross_entropy_with_logits),
    "mse": partial(_of_values, ops.mse_loss),
    "l1": partial(_of_values, ops.l1_loss),
    "huber": partial(_of_values, ops.huber_loss),
    "nll": partial(_of_classes, ops.nll_loss),
    "kl_div": partial(_of_values, partial(ops.kl_div, reduction="batchmean")),
    "ctc": _ctc,
    "next_token": _next_token,
}


def called(loss: Callable[..., Any], prediction: Value, make_target: MakeTarget) -> Any:
    """A function or a layer as the loss. One that needs a target gets it as PyTorch lays it out."""
    parameters = inspect.signature(getattr(loss, "forward", loss)).parameters.values()
    needed = [p for p in parameters if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD]
    if len(needed) < 2:
        return loss(prediction)
    if len(needed) > 2:
        raise InputError(
            "A loss takes the prediction and perhaps a target. Wrap this one in a function of the "
            "prediction that makes the rest with ix.input."
        )
    shape = prediction.type.shape
    if getattr(loss, "func", loss) in (ops.cross_entropy, ops.nll_loss) and shape:
        return loss(prediction, make_target(Type(INT64, shape[:-1][:1] + shape[2:])))
    return loss(prediction, make_target(prediction.type))
