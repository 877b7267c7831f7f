"""The ranks of outputs for which inference finds no shape. onnx's checker needs them."""

from collections.abc import Mapping, Sequence
from typing import Any

from interchange.builder.expression import Term
from interchange.builder.inference.sequence_ranks import rank_from_sequence
from interchange.builder.known_values import known_sizes
from interchange.builder.types import Type

_SAME_RANK = frozenset({"CenterCropPad", "ConvInteger", "MaxUnpool", "QLinearConv", "Split"})
_FIXED: dict[str, Sequence[int]] = {
    **dict.fromkeys(("BlackmanWindow", "HammingWindow", "HannWindow"), (1,)),
    "MelWeightMatrix": (2,),
}


def with_ranks(
    op_type: str,
    inputs: Sequence[Term | None],
    attributes: Mapping[str, Any],
    types: Sequence[Type],
) -> Sequence[Type]:
    """The output types, with a rank wherever the operator settles it."""
    if types[0].shape is not None or not inputs or inputs[0] is None:
        return types
    if op_type.startswith("Reduce") and len(inputs) == 1 and attributes == {"keepdims": 0}:
        return [types[0].with_shape(())]
    if (rank := rank_from_sequence(op_type, inputs[0], attributes)) is not None:
        return [types[0].with_shape([None] * rank)]
    ranks = _FIXED.get(op_type) or _ranks_from_input(op_type, inputs, len(types))
    if ranks is None:
        return types
    return [of.with_shape([None] * rank) for of, rank in zip(types, ranks, strict=False)]


def _ranks_from_input(op_type: str, inputs: Sequence[Term | None], count: int) -> list[int] | None:
    shape = inputs[0].type.shape if inputs[0] else None
    if shape is None:
        return None
    if op_type in _SAME_RANK:
        return [len(shape)] * count
    drops_axes = op_type == "Squeeze" or op_type.startswith("Reduce")
    axes = known_sizes(inputs[1]) if drops_axes and len(inputs) > 1 else None
    return [len(shape) - len(axes)] if axes else None
