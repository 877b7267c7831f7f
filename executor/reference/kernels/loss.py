"""Classification losses."""

import numpy as np

from executor.reference.kernels.activation import log_softmax
from executor.reference.kernels.arguments import check_choice
from executor.reference.kernels.numerics import computes_wide
from executor.reference.registry import kernel
from interchange.tensors import Array


@kernel("NegativeLogLikelihoodLoss", since=12)
@computes_wide
def negative_log_likelihood(
    x: Array,
    target: Array,
    weight: Array | None = None,
    *,
    ignore_index: int | None,
    reduction: str,
) -> Array:
    check_choice("reduction", reduction, ("none", "sum", "mean"))
    if x.ndim < 2 or target.shape != (len(x), *x.shape[2:]):
        raise ValueError("the targets must have the input's shape without its axis of classes")
    classes = x.shape[1]
    if weight is not None and weight.shape != (classes,):
        raise ValueError(f"{classes} classes need as many weights")
    counted = np.full(target.shape, True) if ignore_index is None else target != ignore_index
    labels = np.where(counted, target, 0)
    if (wrong := labels[(labels < 0) | (labels >= classes)]).size:
        raise ValueError(f"the target {wrong[0]} is out of range for {classes} classes")
    weights = np.where(counted, x.dtype.type(1) if weight is None else weight[labels], 0)
    picked = np.take_along_axis(x, labels[:, None], 1)[:, 0]
    losses = np.where(counted, -picked * weights, 0)
    if reduction == "none":
        return losses
    return np.asarray(losses.sum() if reduction == "sum" else losses.sum() / weights.sum())


@kernel("SoftmaxCrossEntropyLoss", since=12)
@computes_wide
def softmax_cross_entropy(
    scores: Array,
    labels: Array,
    weights: Array | None = None,
    *,
    ignore_index: int | None,
    reduction: str,
) -> tuple[Array, Array]:
    logs = log_softmax(scores, axis=1)
    loss = negative_log_likelihood(
        logs, labels, weights, ignore_index=ignore_index, reduction=reduction
    )
    return loss, logs
