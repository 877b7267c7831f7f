"""Normalisations whose parameters or outputs changed their meaning."""

from typing import Any

from interchange.builder import op
from interchange.builder.calls import apply
from interchange.builder.sizes import reshape_like
from interchange.builder.upgrades.registry import upgrade
from interchange.builder.value import Value


@upgrade("GroupNormalization", before=21)
def group_normalization(
    x: Value, scale: Value, bias: Value, *, epsilon: float, num_groups: int
) -> Value:
    # This version has one scale and one bias for each group, not for each channel.
    groups = op.reshape(x, [0, num_groups, -1])
    return reshape_like(op.instance_normalization(groups, scale, bias, epsilon=epsilon), x)


@upgrade("BatchNormalization", before=14)
def batch_normalization(
    x: Value, *parameters: Value, output_count: int, spatial: int = 1, **attributes: Any
) -> tuple[Value, ...]:
    if not spatial:
        # Each element of an image has statistics of its own, as if it were a channel.
        vectors = (op.reshape(parameter, [-1]) for parameter in parameters)
        y, *rest = batch_normalization(
            op.flatten(x), *vectors, output_count=output_count, **attributes
        )
        return reshape_like(y, x), *(reshape_like(value, parameters[2]) for value in rest)
    if output_count == 1:
        return apply("BatchNormalization", [x, *parameters], attributes, lenient=True)
    # A node that lists more outputs trains. The last two are the statistics of the batch.
    results = apply("BatchNormalization", [x, *parameters], attributes | {"training_mode": 1}, 3)
    channels = op.reshape(x, [0, 0, -1])
    mean = op.reduce_mean(channels, [0, 2])
    centered = op.sub(channels, mean)
    variance = op.reduce_mean(op.mul(centered, centered), [0, 2], keepdims=0)
    return *results, op.reshape(mean, [-1]), variance
