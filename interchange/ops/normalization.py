"""Normalisations. float64 gets formulas, since the operators keep their statistics in float32."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from interchange.builder import op
from interchange.builder.calls import prefer
from interchange.builder.leaves import parameter
from interchange.builder.sizes import reshape_like
from interchange.builder.types import may_be_equal
from interchange.builder.value import Operand, Value
from interchange.errors import BuildError
from interchange.ops.arguments import Dims, positive
from interchange.ops.creation import full
from interchange.ops.padding import pad
from interchange.ops.promotion import FLOAT64, floats, promote, to, widened, with_upcast

__all__ = [
    "batch_norm",
    "group_norm",
    "instance_norm",
    "layer_norm",
    "local_response_norm",
    "normalize",
    "rms_norm",
]


def layer_norm(
    input: Operand,
    normalized_shape: int | Sequence[int],
    weight: Operand | None = None,
    bias: Operand | None = None,
    eps: float = 1e-5,
) -> Value:
    """Brings the last dimensions, of `normalized_shape`, to a mean of 0 and a variance of 1."""
    (x,) = floats(input)
    axes, w, b = _trailing("layer_norm", x, normalized_shape, weight, bias)
    if x.dtype == FLOAT64:
        return standardized(x, axes, eps) * w + b
    return with_upcast(partial(op.layer_normalization, axis=axes[0], epsilon=eps), x, w, b)


def rms_norm(
    input: Operand,
    normalized_shape: int | Sequence[int],
    weight: Operand | None = None,
    eps: float | None = None,
) -> Value:
    """Brings the last dimensions to a mean square of 1. `eps` defaults to the type's spacing."""
    (x,), dtype = widened(input)
    axes, w, _ = _trailing("rms_norm", x, normalized_shape, weight, None)
    eps = float(np.finfo(x.dtype).eps) if eps is None else eps
    y = x / op.sqrt(op.reduce_mean(op.pow(x, 2.0), axes) + eps) * w
    if x.dtype != FLOAT64:
        y = prefer(op.rms_normalization(x, w, axis=axes[0], epsilon=eps), y)
    return to(y, dtype)


def _trailing(
    function: str,
    x: Value,
    shape: int | Sequence[int],
    weight: Operand | None,
    bias: Operand | None,
) -> tuple[list[int], Value, Value]:
    sizes = tuple(shape) if isinstance(shape, list | tuple) else (shape,)
    if not sizes or not may_be_equal(x.shape[-len(sizes) :], sizes):
        raise BuildError(f"{function} over {list(sizes)} needs those last sizes, not {x.type}.")
    axes = list(range(-len(sizes), 0))
    return axes, _each(x, axes, "weight", weight, 1), _each(x, axes, "bias", bias, 0)


def _each(x: Value, axes: Sequence[int], name: str, given: Operand | None, fill: float) -> Value:
    """A parameter with one element for each place along some axes of `x`."""
    if given is None:
        return full([x.size(axis) for axis in axes], fill, dtype=x.dtype)
    (value,) = promote(given, dtype=x.dtype)
    if not may_be_equal(value.type.shape, expected := tuple(x.shape[axis] for axis in axes)):
        raise BuildError(f"For {x.type}, {name} must be {list(expected)}, but is {value.type}.")
    return value


def standardized(x: Value, axes: Sequence[int], eps: float) -> Value:
    centered = x - op.reduce_mean(x, axes)
    return centered / op.sqrt(op.reduce_mean(centered * centered, axes) + eps)


def _with_channels(function: str, input: Operand, least: int = 2) -> Value:
    (x,) = floats(input)
    if x.ndim < least:
        raise BuildError(
            f"{function} needs [batch, channels{', size' * (least - 2)}, ...]: {x.type}."
        )
    return x


def _column(vector: Value, x: Value) -> Value:
    return op.unsqueeze(vector, list(range(1, x.ndim - 1))) if x.ndim > 2 else vector


def _affine(y: Value, weight: Operand | None, bias: Operand | None) -> Value:
    y = y if weight is None else y * _column(_each(y, [1], "weight", weight, 1), y)
    return y if bias is None else y + _column(_each(y, [1], "bias", bias, 0), y)


def batch_norm(
    input: Operand,
    running_mean: Operand | None,
    running_var: Operand | None,
    weight: Operand | None = None,
    bias: Operand | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Value:
    """Normalises each channel, on dimension 1, by the running statistics, or in `training` by those
    of the batch. It is `training_step` that moves the running ones, by `momentum`."""
    x = _with_channels("batch_norm", input)
    if training and all(size == 1 for size in (x.shape[0], *x.shape[2:])):
        raise BuildError(
            f"In training, batch_norm needs several values for each channel: {x.type}."
        )
    if _lacks_statistics("batch_norm", running_mean, running_var, training):
        (wide,), dtype = widened(x)
        return to(_affine(standardized(wide, [0, *range(2, x.ndim)], eps), weight, bias), dtype)
    if training:  # Equal constants share a node, and training must tell these apart.
        running_mean, running_var = (
            v if isinstance(v, Value) else parameter(np.asarray(v), requires_grad=False)
            for v in (running_mean, running_var)
        )
    given = {
        "weight": weight,
        "bias": bias,
        "running_mean": running_mean,
        "running_var": running_var,
    }
    vectors = [_each(x, [1], name, v, name == "weight") for name, v in given.items()]

    def normalized(*values: Value) -> Value:
        if training:
            return batch_norm_node(*values, epsilon=eps, momentum=1 - momentum)[0]
        return op.batch_normalization(*values, epsilon=eps)

    return with_upcast(normalized, x, *vectors)


def batch_norm_node(x: Value, *vectors: Value, epsilon: float, momentum: float) -> Sequence[Value]:
    """A BatchNormalization in training mode, which reads copies of its running statistics.

    onnxruntime overwrites them, be they the caller's arrays or shared with equal weights. A choice
    that depends on the data is a copy that no optimiser folds away.
    """
    weight, bias, *statistics = vectors
    either = op.reshape(x, [-1])[:1] > 0
    mean, variance = (op.where(either, vector, vector) for vector in statistics)
    return op.batch_normalization(
        x,
        weight,
        bias,
        mean,
        variance,
        epsilon=epsilon,
        momentum=momentum,
        training_mode=1,
        outputs=3,
    )


def _lacks_statistics(function: str, mean: object, variance: object, may: bool) -> bool:
    if (mean is None) != (variance is None) or (mean is None and not may):
        raise BuildError(f"{function} needs both running_mean and running_var here.")
    return mean is None


def instance_norm(
    input: Operand,
    running_mean: Operand | None = None,
    running_var: Operand | None = None,
    weight: Operand | None = None,
    bias: Operand | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Value:
    """Normalises each channel of each sample of [batch, channels, size, ...] on its own."""
    x = _with_channels("instance_norm", input, 3)
    if not _lacks_statistics("instance_norm", running_mean, running_var, use_input_stats):
        if not use_input_stats:
            return batch_norm(x, running_mean, running_var, weight, bias, eps=eps)
        # As one sample with more channels, so that training finds and moves the statistics.
        given = {"running_mean": running_mean, "running_var": running_var}
        mean, variance = (_each(x, [1], name, v, 0).tile(x.size(0)) for name, v in given.items())
        y = batch_norm(x.flatten(0, 1)[None], mean, variance, None, None, True, momentum, eps)
        return _affine(reshape_like(y, x), weight, bias)
    if x.dtype == FLOAT64:
        return _affine(standardized(x, range(2, x.ndim), eps), weight, bias)
    w, b = _each(x, [1], "weight", weight, 1), _each(x, [1], "bias", bias, 0)
    return with_upcast(partial(op.instance_normalization, epsilon=eps), x, w, b)


def group_norm(
    input: Operand,
    num_groups: int,
    weight: Operand | None = None,
    bias: Operand | None = None,
    eps: float = 1e-5,
) -> Value:
    """Normalises each of `num_groups` runs of channels, in each sample on its own."""
    x, groups = _with_channels("group_norm", input), positive(num_groups, "num_groups")
    if isinstance(channels := x.size(1), int) and channels % groups:
        raise BuildError(f"The channels of {x.type} do not divide into {groups} groups.")
    grouped = x.reshape(x.size(0), groups, x.flatten(1).size(1) // groups)
    y = _affine(reshape_like(instance_norm(grouped, eps=eps), x), weight, bias)
    if x.dtype == FLOAT64:
        return y
    w, b = _each(x, [1], "weight", weight, 1), _each(x, [1], "bias", bias, 0)
    return prefer(op.group_normalization(x, w, b, num_groups=groups, epsilon=eps), y)


def local_response_norm(
    input: Operand, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Value:
    """Divides by `(k + alpha * m) ** beta`, where m is the mean square of `size` near channels."""
    x, count = _with_channels("local_response_norm", input, 3), positive(size, "size")
    # LRN places an even window differently, and onnxruntime has it only for images.
    if count % 2 and x.ndim == 4 and x.dtype != FLOAT64 and min(alpha, beta) > 0:
        return with_upcast(partial(op.lrn, size=count, alpha=alpha, beta=beta, bias=k), x)
    squares = pad(x * x, [0, 0] * (x.ndim - 2) + [count // 2, (count - 1) // 2])
    total = op.sum(*(squares[:, at : at + 1 - count or None] for at in range(count)))
    return x / (k + total * (alpha / count)) ** beta


def normalize(input: Operand, p: float = 2.0, dim: Dims = 1, eps: float = 1e-12) -> Value:
    """Divides by the norm of order `p` along `dim`, or by `eps` if that is larger."""
    (x,), dtype = widened(input)
    return to(x / x.norm(p, dim, keepdim=True).clamp(min=eps), dtype)
