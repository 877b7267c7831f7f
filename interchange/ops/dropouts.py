"""Dropout. Every kind rests on a Dropout node, so that training can switch them all off."""

from interchange.builder import op
from interchange.builder.leaves import as_value
from interchange.builder.sizes import rank_of
from interchange.builder.value import Operand, Value
from interchange.errors import BuildError
from interchange.ops.arguments import flag, returned
from interchange.ops.creation import ones, ones_like
from interchange.ops.promotion import floats, with_upcast

__all__ = [
    "alpha_dropout",
    "dropout",
    "dropout1d",
    "dropout2d",
    "dropout3d",
    "feature_alpha_dropout",
]

_SATURATION = -1.7580993408473766  # What selu tends to.


def dropout(input: Operand, p: float = 0.5, training: bool = True, inplace: bool = False) -> Value:
    """Zeroes each element with probability `p`, and divides the others by `1 - p`."""
    if not _drops(p, training):
        return as_value(input)
    (x,) = floats(input)
    y = x * ~is_training() if p == 1 else with_upcast(lambda wide: dropout_node(wide, p, True), x)
    return returned(y, input, inplace)


def dropout_node(
    x: Value, ratio: Operand | None, training: Operand, seed: int | None = None
) -> Value:
    """A Dropout whose mask is read. onnxruntime removes any other, even in training mode."""
    y, mask = op.dropout(x, ratio, training, seed=seed, outputs=2)
    return op.where(mask, y, 0)


def _drops(p: float, training: bool) -> bool:
    if not 0 <= p <= 1:
        raise BuildError(f"The probability of dropout must be from 0 to 1, not {p}.")
    return bool(flag(training, "training")) and p > 0


def is_training() -> Value:
    """True, until Dropout nodes are switched off: then a 1 no longer becomes 0 or 2."""
    return dropout(1.0, 0.5).ne(1)


def dropout1d(
    input: Operand, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Value:
    """Drops whole channels of [batch, channels, length]. The batch is optional."""
    return _of_channels(input, p, training, inplace, 1 if rank_of(as_value(input)) == 2 else 2)


def dropout2d(
    input: Operand, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Value:
    """Drops whole channels of [batch, channels, h, w]."""
    return _of_channels(input, p, training, inplace, 2)


def dropout3d(
    input: Operand, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Value:
    """Drops whole channels of [batch, channels, d, h, w]. The batch is optional."""
    return _of_channels(input, p, training, inplace, 1 if rank_of(as_value(input)) == 4 else 2)


def _of_channels(input: Operand, p: float, training: bool, inplace: bool, leading: int) -> Value:
    if not _drops(p, training):
        return as_value(input)
    (x,) = floats(input)
    return returned(x * dropout(_one_for_each(x, leading), p), input, inplace)


def _one_for_each(x: Value, leading: int) -> Value:
    return ones(*x.size()[:leading], *[1] * (x.ndim - leading), dtype=x.dtype)


def alpha_dropout(
    input: Operand, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Value:
    """The dropout for `selu`, which keeps a mean of 0 and a variance of 1."""
    (x,) = floats(input)
    return returned(_saturated(x, ones_like(x), p), input, inplace) if _drops(p, training) else x


def feature_alpha_dropout(
    input: Operand, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Value:
    """`alpha_dropout` of whole channels."""
    (x,) = floats(input)
    if not _drops(p, training):
        return x
    return returned(_saturated(x, _one_for_each(x, 2), p), input, inplace)


def _saturated(x: Value, units: Value, p: float) -> Value:
    gain = 0 if p == 1 else ((1 - p) * (1 + p * _SATURATION**2)) ** -0.5
    y = (op.where(dropout(units, p) == 0, _SATURATION, x) - p * _SATURATION) * gain
    return op.where(is_training(), y, x)
