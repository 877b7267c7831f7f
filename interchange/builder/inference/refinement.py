"""Shapes that ONNX's inference gives up on, worked out from symbols and known values."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any

from interchange.builder.expression import Term
from interchange.builder.inference.sequence_ranks import element_rank
from interchange.builder.inference.symbols import broadcast_shape, capped, divided, shifted
from interchange.builder.known_values import exact_value, known_sizes
from interchange.builder.types import Shape, Type
from interchange.operators import traits_of
from interchange.operators.einsum import ELLIPSIS, einsum_labels
from interchange.tensors import Dim

Attributes = Mapping[str, Any]


def refined(
    op_type: str, inputs: Sequence[Term | None], attributes: Attributes, types: Sequence[Type]
) -> list[Type]:
    """The types that ONNX inferred, with gaps filled where we can and known mistakes undone."""
    if correction := _CORRECTIONS.get(op_type):
        return correction(attributes, inputs, types)
    rule = _RULES.get(op_type)
    if traits_of(op_type).reduces:
        rule = _reduced
    if rule is None or all(of.shape is not None and None not in of.shape for of in types):
        return list(types)
    shape = rule(attributes, *inputs)
    return [_with_gaps_filled(of, shape) for of in types]


def _with_gaps_filled(to: Type, shape: Shape | None) -> Type:
    if shape is None or to.shape is None or len(shape) != len(to.shape):
        return to.with_shape(shape) if to.shape is None else to
    pairs = zip(to.shape, shape, strict=True)
    return to.with_shape(ours if theirs is None else theirs for theirs, ours in pairs)


def _attention(_: Attributes, __: Sequence[Term | None], types: Sequence[Type]) -> list[Type]:
    """onnx reads an unknown size as 0, and may give the caches and scores no shape at all."""
    shapes = [types[0].shape, *(of.shape or (None,) * 4 for of in types[1:])]
    pairs = zip(types, shapes, strict=True)
    return [of.with_shape(shape and (size or None for size in shape)) for of, shape in pairs]


def _matrix_product(_: Attributes, a: Term, b: Term) -> Shape | None:
    left, right = a.type.shape or (), b.type.shape or ()
    if min(len(left), len(right)) < 2:
        return None
    return (*broadcast_shape(left[:-2], right[:-2]), left[-2], right[-1])


def _einsum(
    attributes: Attributes, operands: Sequence[Term | None], types: Sequence[Type]
) -> list[Type]:
    """onnx takes the sizes from one operand, without broadcasting."""
    return [
        of.with_shape(of.shape and _contracted(attributes["equation"], operands)) for of in types
    ]


def _contracted(equation: str, operands: Sequence[Term | None]) -> Shape | None:
    inputs, result = einsum_labels(equation)
    sizes: dict[str, Shape] = {}
    for labels, term in zip(inputs, operands, strict=False):
        if term is None or term.type.shape is None:
            return None
        rest, width = term.type.shape, len(term.type.shape) - len(labels) + 1
        for label in labels:
            count = width if label == ELLIPSIS else 1
            sizes[label], rest = broadcast_shape(sizes.get(label, ()), rest[:count]), rest[count:]
    return tuple(size for label in result for size in sizes.get(label, ()))


def _reshape(attributes: Attributes, x: Term, shape: Term) -> Shape | None:
    sizes, old = known_sizes(shape), x.type.shape
    if sizes is None:
        return None
    if not attributes.get("allowzero"):
        copied = (*(old or ()), *[None] * len(sizes))
        sizes = [copied[axis] if size == 0 else size for axis, size in enumerate(sizes)]
    rest = [size for size in sizes if size != -1]
    return tuple(_quotient(old, rest) if size == -1 else size for size in sizes)


def _quotient(whole: Shape | None, part: Sequence[Dim]) -> Dim:
    """The size that is left of `whole` once `part` is divided out."""
    if whole is None or None in part:
        return None
    symbols = Counter(size for size in whole if isinstance(size, str))
    symbols.subtract(size for size in part if isinstance(size, str))
    top, bottom = (prod(s for s in shape if isinstance(s, int)) for shape in (whole, part))
    left = list(symbols.elements())
    if -symbols or not bottom:
        return None
    if not left:
        return top // bottom
    return left[0] if len(left) == 1 and top == bottom else None


def _filled(_: Attributes, shape: Term) -> Shape | None:
    sizes = known_sizes(shape)
    return None if sizes is None else tuple(sizes)


def _expand(_: Attributes, x: Term, shape: Term) -> Shape | None:
    sizes = known_sizes(shape)
    return None if sizes is None or x.type.shape is None else broadcast_shape(x.type.shape, sizes)


def _shape(attributes: Attributes, x: Term) -> Shape:
    start, end = attributes.get("start", 0), attributes.get("end")
    return (1 if end == (start + 1 or None) else None,)


def _range(_: Attributes, start: Term, limit: Term, delta: Term) -> Shape:
    counts_up = exact_value(start) == 0 and exact_value(delta) == 1
    size = limit.known.item() if counts_up and limit.known is not None else None
    return (size if isinstance(size, str) else None,)


def _except_on(x: Term, axes: Term | None) -> Shape | None:
    """The shape of `x`, unknown on `axes` or, if those are not known, everywhere."""
    shape, changed = x.type.shape, exact_value(axes)
    if not shape:
        return shape
    touched = range(len(shape)) if changed is None else (changed % len(shape)).tolist()
    return tuple(None if axis in touched else size for axis, size in enumerate(shape))


def _same_rank(_: Attributes, x: Term, *others: Term | None) -> Shape | None:
    return _except_on(x, None)


def _slice(
    _: Attributes, x: Term, starts: Term, ends: Term, axes: Term | None = None, *steps: Term | None
) -> Shape | None:
    shape, sliced = _except_on(x, axes), exact_value(axes)
    is_prefix = known_sizes(starts) == [0] and all(known_sizes(s) == [1] for s in steps if s)
    if not shape or not x.type.shape or sliced is None or not is_prefix:
        return shape
    axis, (end,) = sliced.item() % len(shape), known_sizes(ends) or [None]
    size = x.type.shape[axis]
    if end == size or (isinstance(end, int) and end >= 2**62):
        return x.type.shape
    if isinstance(end, str) and isinstance(size, int):
        return (*shape[:axis], capped(end, size), *shape[axis + 1 :])
    return shape


def _pad(
    _: Attributes, x: Term, pads: Term, fill: Term | None = None, axes: Term | None = None
) -> Shape | None:
    shape, widths = x.type.shape, exact_value(pads)
    if shape is None or widths is None or axes is not None or len(widths) != 2 * len(shape):
        return _except_on(x, axes)
    return tuple(map(shifted, shape, widths.reshape(2, -1).sum(0).tolist()))


def _reduced(attributes: Attributes, x: Term, axes: Term | None = None) -> Shape | None:
    if attributes.get("keepdims", 1):
        return _except_on(x, None)
    is_whole = axes is None and not attributes.get("noop_with_empty_axes")
    return () if is_whole else _squeeze(attributes, x, axes)


def _squeeze(_: Attributes, x: Term, axes: Term | None = None) -> Shape | None:
    dropped = known_sizes(axes) if axes else None
    return (None,) * (len(x.type.shape) - len(dropped)) if dropped and x.type.shape else None


def _from_sequence(attributes: Attributes, sequence: Term, *position: Term) -> Shape | None:
    rank = element_rank(sequence)
    return None if rank is None else (None,) * (rank + attributes.get("new_axis", 0))


def _unsqueeze(_: Attributes, x: Term, axes: Term) -> Shape | None:
    added = known_sizes(axes)
    if added is None or x.type.shape is None:
        return None
    return (None,) * (len(x.type.shape) + len(added))


def _same_rank_as_either(_: Attributes, x: Term, weights: Term, *bias: Term | None) -> Shape | None:
    shape = x.type.shape or weights.type.shape
    return None if shape is None else (None,) * len(shape)


def _windowed(attributes: Attributes, x: Term, *weights: Term) -> Shape | None:
    filters = weights[0].type.shape if weights else None
    shape = x.type.shape or (filters and (None,) * len(filters))
    if not shape:
        return None
    rank = len(shape) - 2
    kernel = attributes.get("kernel_shape") or (filters or shape)[2:]
    strides, dilations = (attributes.get(name, (1,) * rank) for name in ("strides", "dilations"))
    pads = attributes.get("pads", (0,) * 2 * rank)
    sizes: list[Dim] = [shape[0], None, *[None] * rank]
    for axis, (taps, stride, dilation) in enumerate(zip(kernel, strides, dilations, strict=False)):
        if attributes.get("auto_pad", "").startswith("SAME"):
            sizes[2 + axis] = divided(shifted(shape[2 + axis], stride - 1), stride)
        elif isinstance(taps, int) and not attributes.get("ceil_mode"):
            offset = sum(pads[axis::rank]) - (taps - 1) * dilation - 1 + stride
            sizes[2 + axis] = divided(shifted(shape[2 + axis], offset), stride)
    return tuple(sizes)


_CORRECTIONS = {"Attention": _attention, "Einsum": _einsum}
_RULES: dict[str, Callable[..., Shape | None]] = {
    "Reshape": _reshape,
    "ConstantOfShape": _filled,
    "Expand": _expand,
    "Range": _range,
    "Shape": _shape,
    "Unsqueeze": _unsqueeze,
    "Transpose": lambda a, x: (None,) * len(a["perm"]) if "perm" in a else None,
    "Squeeze": _squeeze,
    "Slice": _slice,
    "Pad": _pad,
    "MatMul": _matrix_product,
    "ConvTranspose": _same_rank_as_either,
    **dict.fromkeys(("AveragePool", "Conv", "LpPool", "MaxPool"), _windowed),
    **dict.fromkeys(("CenterCropPad", "MaxUnpool", "Resize", "Split", "Tile"), _same_rank),
    **dict.fromkeys(("ConvInteger", "Gemm", "QLinearConv"), _same_rank),
    **dict.fromkeys(("ConcatFromSequence", "SequenceAt"), _from_sequence),
    **dict.fromkeys(("BlackmanWindow", "HammingWindow", "HannWindow"), lambda *_: (None,)),
    **dict.fromkeys(("Flatten", "MelWeightMatrix"), lambda *_: (None, None)),
}
