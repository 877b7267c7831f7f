"""Losses. `reduction` is `mean`, `sum` or `none`.

What follows PyTorch's deprecated `size_average` is given by keyword.
"""

from interchange.builder import op
from interchange.builder.assertions import zero_unless
from interchange.builder.leaves import as_value
from interchange.builder.types import may_be_equal
from interchange.builder.value import Operand, Value
from interchange.errors import BuildError
from interchange.ops.activation import log_softmax, logsigmoid
from interchange.ops.arguments import choice, integers
from interchange.ops.elementwise.exponential import xlogy
from interchange.ops.promotion import promote, to, widened
from interchange.tensors import DType

__all__ = [
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "cross_entropy",
    "huber_loss",
    "kl_div",
    "l1_loss",
    "mse_loss",
    "nll_loss",
    "smooth_l1_loss",
]


def reduced(losses: Value, reduction: str, dtype: DType, weights: Value | None = None) -> Value:
    """With `weights`, which `losses` hold already, the mean divides by their sum."""
    if choice(reduction, "reduction", ("mean", "sum", "none")) == "none":
        return to(losses, dtype)
    if reduction == "sum":
        return to(losses.sum(), dtype)
    return to(losses.mean() if weights is None else losses.sum() / weights.sum(), dtype)


def _paired(function: str, input: Operand, target: Operand) -> tuple[Value, Value, DType]:
    (x, y), dtype = widened(input, target)
    # The target may broadcast. PyTorch only warns if the input does, as [n, 1] against [n].
    pairs = zip((x.type.shape or ())[::-1], (y.type.shape or ())[::-1], strict=False)
    if not may_be_equal(x.type.shape, y.type.shape) and (
        y.ndim > x.ndim
        or any(b != 1 and (a == 1 or not may_be_equal((a,), (b,))) for a, b in pairs)
    ):
        raise BuildError(f"{function} needs a target in the shape of {x.type}, not {y.type}.")
    return x, y, dtype


def _weighted(losses: Value, weight: Operand | None) -> Value:
    return losses if weight is None else losses * promote(weight, dtype=losses.dtype)[0]


def _weighted_reduction(
    losses: Value, weight: Operand | None, reduction: str, dtype: DType
) -> Value:
    weights = None if weight is None else promote(weight, dtype=losses.dtype)[0].expand_as(losses)
    return reduced(_weighted(losses, weight), reduction, dtype, weights)


def mse_loss(
    input: Operand, target: Operand, *, reduction: str = "mean", weight: Operand | None = None
) -> Value:
    """The squared difference."""
    x, y, dtype = _paired("mse_loss", input, target)
    return _weighted_reduction((x - y).square(), weight, reduction, dtype)


def l1_loss(
    input: Operand, target: Operand, *, reduction: str = "mean", weight: Operand | None = None
) -> Value:
    """The magnitude of the difference."""
    x, y, dtype = _paired("l1_loss", input, target)
    return _weighted_reduction(op.abs(x - y), weight, reduction, dtype)


def huber_loss(
    input: Operand,
    target: Operand,
    reduction: str = "mean",
    delta: float = 1.0,
    weight: Operand | None = None,
) -> Value:
    """Half the squared difference up to `delta`, and linear from there."""
    x, y, dtype = _paired("huber_loss", input, target)
    if delta <= 0:
        raise BuildError(f"huber_loss needs a delta above 0, not {delta}.")
    error = x - y
    bounded = error.clamp(-delta, delta)
    return reduced(_weighted(bounded * (error - 0.5 * bounded), weight), reduction, dtype)


def smooth_l1_loss(
    input: Operand, target: Operand, *, reduction: str = "mean", beta: float = 1.0
) -> Value:
    """`huber_loss` over its delta, which is `beta`."""
    if beta == 0:
        return l1_loss(input, target, reduction=reduction)
    return huber_loss(input, target, reduction, beta) / beta


def kl_div(
    input: Operand, target: Operand, *, reduction: str = "mean", log_target: bool = False
) -> Value:
    """`target * (log(target) - input)`, for log-probabilities. `reduction="batchmean"` gives the
    mean Kullback-Leibler divergence of the rows."""
    x, y, dtype = _paired("kl_div", input, target)
    losses = op.exp(y) * (y - x) if log_target else xlogy(y, y) - y * x
    if choice(reduction, "reduction", ("mean", "batchmean", "sum", "none")) == "batchmean":
        return to(losses.sum() / (x.size(0) if x.ndim else 1), dtype)
    return reduced(losses, reduction, dtype)


def binary_cross_entropy(
    input: Operand, target: Operand, weight: Operand | None = None, *, reduction: str = "mean"
) -> Value:
    """The cross entropy of probabilities. A logarithm counts as at least -100."""
    x, y, dtype = _paired("binary_cross_entropy", input, target)
    hit, miss = (
        op.where(p == 0, -100, op.log(op.where(p == 0, 1, p)).clamp(min=-100)) for p in (x, 1 - x)
    )
    return reduced(_weighted((y - 1) * miss - y * hit, weight), reduction, dtype)


def binary_cross_entropy_with_logits(
    input: Operand,
    target: Operand,
    weight: Operand | None = None,
    *,
    reduction: str = "mean",
    pos_weight: Operand | None = None,
) -> Value:
    """The cross entropy of `sigmoid(input)`. `pos_weight` multiplies the term of the positives."""
    x, y, dtype = _paired("binary_cross_entropy_with_logits", input, target)
    losses = (y - 1) * logsigmoid(-x) - _weighted(y * logsigmoid(x), pos_weight)
    return reduced(_weighted(losses, weight), reduction, dtype)


def nll_loss(
    input: Operand,
    target: Operand,
    weight: Operand | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Value:
    """Minus the log-probability of each `target` class, from [batch, classes, ...] or [classes]."""
    (x,), dtype = widened(input)
    return _of_classes(x, target, weight, ignore_index, reduction, 0.0, dtype)


def cross_entropy(
    input: Operand,
    target: Operand,
    weight: Operand | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Value:
    """`nll_loss` of the `log_softmax` of logits [batch, classes, ...] or [classes].

    `target` holds classes, or probabilities in the shape of `input`. `weight` has one number for
    each class, and `label_smoothing` is the share of each target that is spread over all classes.
    """
    (x,), dtype = widened(input)
    if not 0 <= label_smoothing <= 1:
        raise BuildError(f"label_smoothing must be from 0 to 1, not {label_smoothing}.")
    axis = _class_axis(x)
    logs = log_softmax(x, axis)
    if not as_value(target).type.is_float:
        return _of_classes(logs, target, weight, ignore_index, reduction, label_smoothing, dtype)
    (shares,) = promote(target, dtype=x.dtype)
    if not may_be_equal(shares.shape, x.shape) or ignore_index >= 0:
        raise BuildError(
            f"A target of floats holds probabilities in the shape of {x.type}, and has no "
            f"ignore_index, but this is {shares.type}. Convert classes with `.long()`."
        )
    if label_smoothing:
        shares = shares * (1 - label_smoothing) + label_smoothing / to(x.size(axis), x.dtype)
    return reduced(-_by_class(logs * shares, weight).sum(axis), reduction, dtype)


def _class_axis(x: Value) -> int:
    if x.ndim == 0:
        raise BuildError(f"A loss over classes needs [batch, classes, ...], not {x.type}.")
    return min(x.ndim - 1, 1)


def _by_class(x: Value, weight: Operand | None) -> Value:
    return x if weight is None else x * _class_weights(x, weight)[:, *[None] * (x.ndim - 2)]


def _class_weights(x: Value, weight: Operand) -> Value:
    (vector,) = promote(weight, dtype=x.dtype)
    if not may_be_equal(vector.shape, (x.shape[_class_axis(x)],)):
        raise BuildError(f"weight needs one number for each class of {x.type}, not {vector.type}.")
    return vector


def _of_classes(
    logs: Value,
    target: Operand,
    weight: Operand | None,
    ignored: int,
    reduction: str,
    smoothing: float,
    dtype: DType,
) -> Value:
    axis, classes = _class_axis(logs), integers(target, "The target")
    if not may_be_equal(classes.shape, logs.shape[:axis] + logs.shape[axis + 1 :]):
        raise BuildError(
            f"With classes on dimension {axis} of {logs.type}, the target must have the other "
            f"dimensions, but is {classes.type}."
        )
    counts = classes != ignored
    is_wrong = counts & ((classes < 0) | (classes >= logs.size(axis)))
    zero = zero_unless(is_wrong, f"each target must be a class, or {ignored}")
    chosen = op.where(counts, classes, zero)
    # GatherElements would take a target that is too small, and leave some rows out.
    chosen = chosen.reshape([size for other, size in enumerate(logs.size()) if other != axis])
    losses = op.gather_elements(logs, chosen.unsqueeze(axis), axis=axis).squeeze(axis)
    weights = to(counts, logs.dtype)
    if weight is not None:
        weights = weights * op.gather(_class_weights(logs, weight), chosen)
        losses = losses * weights
    if smoothing:
        losses = losses * (1 - smoothing) + _by_class(logs, weight).mean(axis) * smoothing
    return reduced(op.where(counts, -losses, 0), reduction, dtype, weights)
