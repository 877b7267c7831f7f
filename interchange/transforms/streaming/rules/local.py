"""Operators that need no state as long as they leave the time axis alone."""

from collections.abc import Iterable
from typing import Any

from interchange.transforms.streaming.rules.creation import tabulated
from interchange.transforms.streaming.signals import ObstacleError, unfollowed
from interchange.transforms.streaming.site import Place, Site, is_in_time, streams, value_of


def elementwise(site: Site, *operands: Any) -> Any:
    ranks = [0 if x is None else value_of(x).ndim for x in operands]
    lengths = {
        axis - rank: site.known.shape(x)[axis]
        for x, rank in zip(operands, ranks, strict=True)
        if is_in_time(x)
        for axis in x.axes
    }
    spread = [tabulated(site, position, lengths) for position in range(len(operands))]
    return site.local(lambda position, axis: axis - ranks[position], operands=spread)


def beside(x: Any, axes: Iterable[int], *, dropped: bool = False) -> Place:
    """The place for an operator that works along some axes of its first input."""
    used = {axis % value_of(x).ndim for axis in axes}

    def place(position: int, axis: int) -> int | None:
        if position or axis in used:
            return None
        return axis - dropped * sum(other < axis for other in used)

    return place


def by_rows(site: Site, *_: Any) -> Any:
    """Only the first axis of the first input is left alone."""
    return site.local(lambda position, axis: None if position or axis else 0)


def reduction(site: Site, x: Any, *_: Any) -> Any:
    every = () if site.get("noop_with_empty_axes") else range(x.value.ndim)
    return site.local(beside(x, site.numbers(1) or every, dropped=not site.get("keepdims", 1)))


streams("GroupNormalization InstanceNormalization")(by_rows)


@streams("GlobalAveragePool GlobalLpPool GlobalMaxPool")
def global_pool(site: Site, x: Any) -> Any:
    return site.local(beside(x, range(2, x.value.ndim)))


@streams("ArgMax ArgMin")
def best(site: Site, x: Any) -> Any:
    return site.local(beside(x, [site.get("axis", 0)], dropped=not site.get("keepdims", 1)))


@streams("Hardmax LogSoftmax LpNormalization TopK")
def along_one_axis(site: Site, x: Any, *_: Any) -> Any:
    return site.local(beside(x, [site.get("axis", -1)]))


@streams("LayerNormalization RMSNormalization SimplifiedLayerNormalization")
def layer_normalization(site: Site, x: Any, *_: Any) -> Any:
    rank = value_of(x).ndim
    return site.local(beside(x, range(site.get("axis", -1) % rank, rank)))


@streams("com.microsoft.SkipLayerNormalization com.microsoft.SkipSimplifiedLayerNormalization")
def skip_normalization(site: Site, *operands: Any) -> Any:
    def place(position: int, axis: int) -> int | None:
        from_end = axis - operands[position].value.ndim
        return from_end if position < 2 and from_end < -1 else None

    return site.local(place)


@streams("BatchNormalization LRN")
def across_channels(site: Site, x: Any, *_: Any) -> Any:
    return site.local(beside(x, range(value_of(x).ndim) if site.get("training_mode") else [1]))


@streams("MeanVarianceNormalization")
def mean_variance(site: Site, x: Any) -> Any:
    return site.local(beside(x, site.get("axes", (0, 2, 3))))


@streams("DFT")
def fourier(site: Site, x: Any, *_: Any) -> Any:
    return site.local(beside(x, [*site.numbers(2, [-2]), -1]))


@streams("DequantizeLinear QuantizeLinear")
def quantization(site: Site, x: Any, scale: Any, *_: Any) -> Any:
    if site.get("block_size"):
        raise unfollowed("has a scale for each block")
    is_single = value_of(scale).type.shape in ((), (1,))
    return site.local(beside(x, [] if is_single else [site.get("axis", 1)]))


@streams("DynamicQuantizeLinear com.microsoft.DynamicQuantizeMatMul")
def dynamic_quantization(*_: Any) -> Any:
    raise ObstacleError(
        "takes its scale from the range of the whole series", "Quantise with fixed scales"
    )


@streams("Dropout")
def dropout(site: Site, x: Any, *_: Any) -> Any:
    if any(site.numbers(2, [False])):
        raise ObstacleError("draws random numbers", "Export the model in evaluation mode")
    return site.local(beside(x, []))


@streams("OneHot")
def one_hot(site: Site, x: Any, *_: Any) -> Any:
    new = site.get("axis", -1) % (value_of(x).ndim + 1)
    return site.local(lambda position, axis: None if position else axis + (axis >= new))


@streams("Gemm com.microsoft.FusedGemm")
def gemm(site: Site, *operands: Any) -> Any:
    def place(position: int, axis: int) -> int | None:
        if position == 2:
            return int(axis + 2 - operands[2].value.ndim)
        return position if axis ^ site.get(("transA", "transB")[position], 0) == position else None

    return site.local(place)


@streams("QLinearMatMul com.microsoft.MatMulNBits")
def quantized_product(site: Site, x: Any, *_: Any) -> Any:
    return site.local(beside(x, [-1]))
