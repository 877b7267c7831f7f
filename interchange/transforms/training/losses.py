"""The losses that `training_step` can add. Each is a mean, and asks for its own target input."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from interchange.builder import op
from interchange.builder.assertions import zero_unless
from interchange.builder.sizes import size_of
from interchange.builder.types import Type
from interchange.builder.value import Value
from interchange.errors import InputError

MakeTarget: TypeAlias = Callable[[Type], Value]

IGNORED_CLASS = -100


def cross_entropy(logits: Value, make_target: MakeTarget) -> Value:
    """Classes lie on the last axis. A target of -100, such as padding, does not count."""
    if not logits.type.shape:
        raise InputError(
            f"cross_entropy needs logits with a last axis of classes, not {logits.type}."
        )
    target = make_target(Type(np.dtype(np.int64), logits.type.shape[:-1]))
    counts = op.not_(op.equal(target, IGNORED_CLASS))
    outside = op.or_(op.less(target, 0), op.greater_or_equal(target, size_of(logits, -1)))
    zero = zero_unless(op.and_(counts, outside), "each target must be a class, or -100")
    chosen = op.unsqueeze(op.where(counts, target, zero), [-1])
    picked = op.squeeze(op.gather_elements(op.log_softmax(logits), chosen, axis=-1), [-1])
    total = op.reduce_sum(op.where(counts, picked, 0), keepdims=0)
    return -total / op.max(op.reduce_sum(op.cast(counts, to=logits.dtype), keepdims=0), 1)


def binary_cross_entropy(logits: Value, make_target: MakeTarget) -> Value:
    """Takes logits, and targets from 0 to 1."""
    # log_softmax over (0, x) is stable at both extremes, and smooth at 0.
    pair = op.log_softmax(op.unsqueeze(logits, [-1]) * np.array([0, 1], logits.dtype))
    target = make_target(logits.type)
    likelihood = target * op.gather(pair, 1, axis=-1) + (1 - target) * op.gather(pair, 0, axis=-1)
    return -op.reduce_mean(likelihood, keepdims=0)


def mse(prediction: Value, make_target: MakeTarget) -> Value:
    error = prediction - make_target(prediction.type)
    return op.reduce_mean(error * error, keepdims=0)


def l1(prediction: Value, make_target: MakeTarget) -> Value:
    return op.reduce_mean(op.abs(prediction - make_target(prediction.type)), keepdims=0)


LOSSES = {loss.__name__: loss for loss in (cross_entropy, binary_cross_entropy, mse, l1)}
