"""Shapes that ONNX's inference gives up on, worked out from symbols and known values."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import zip_longest
from math import prod
from typing import Any

from interchange.builder.expression import Term
from interchange.builder.known_values import exact_value, known_sizes
from interchange.builder.types import Shape, Type
from interchange.graphs import Dim

Attributes = Mapping[str, Any]


def refine_all(
    op_type: str, inputs: Sequence[Term | None], attributes: Attributes, types: Sequence[Type]
) -> list[Type]:
    """The types that ONNX inferred, with gaps filled where we can and known mistakes undone."""
    if op_type == "Attention":  # It reads a size that is not known as 0.
        return [of.with_shape(of.shape and (size or None for size in of.shape)) for of in types]
    return [refine(op_type, inputs, attributes, types[0]), *types[1:]]


def refine(op_type: str, inputs: Sequence[Term | None], attributes: Attributes, to: Type) -> Type:
    """The type that ONNX inferred for a first output, with its gaps filled where we can."""
    rule = _RULES.get(op_type)
    if rule is None or (to.shape is not None and None not in to.shape):
        return to
    shape = rule(attributes, *inputs)
    if shape is None or to.shape is None or len(shape) != len(to.shape):
        return to.with_shape(shape) if to.shape is None else to
    pairs = zip(to.shape, shape, strict=True)
    return to.with_shape(ours if theirs is None else theirs for theirs, ours in pairs)


def broadcast_shape(a: Sequence[Dim], b: Sequence[Dim]) -> Shape:
    """The result of broadcasting two shapes that are taken to be compatible."""

    def combine(x: Dim, y: Dim) -> Dim:
        if x == 1 or y == 1:
            return y if x == 1 else x
        return x if x == y or isinstance(x, int) else y if isinstance(y, int) else None

    return tuple(combine(x, y) for x, y in zip_longest(a[::-1], b[::-1], fillvalue=1))[::-1]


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


def _on_fourth_input(_: Attributes, x: Term, *others: Term | None) -> Shape | None:
    return _except_on(x, others[2] if len(others) > 2 else None)


def _reduced(attributes: Attributes, x: Term, axes: Term | None = None) -> Shape | None:
    return _except_on(x, None) if attributes.get("keepdims", 1) else None


def _unsqueeze(_: Attributes, x: Term, axes: Term) -> Shape | None:
    added = known_sizes(axes)
    if added is None or x.type.shape is None:
        return None
    return (None,) * (len(x.type.shape) + len(added))


def _convolution(_: Attributes, x: Term, weights: Term, bias: Term | None = None) -> Shape | None:
    shape = x.type.shape or weights.type.shape
    return None if shape is None else (None,) * len(shape)


_REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"
_RULES: dict[str, Callable[..., Shape | None]] = {
    "Reshape": _reshape,
    "ConstantOfShape": _filled,
    "Expand": _expand,
    "Range": _range,
    "Unsqueeze": _unsqueeze,
    "Transpose": lambda a, x: (None,) * len(a["perm"]) if "perm" in a else None,
    "Flatten": lambda *_: (None, None),
    "Gemm": _same_rank,
    **dict.fromkeys(("Slice", "Pad"), _on_fourth_input),
    **dict.fromkeys(("Conv", "ConvTranspose"), _convolution),
    **dict.fromkeys(("Tile", "Resize"), _same_rank),
    **dict.fromkeys((f"Reduce{name}" for name in _REDUCTIONS.split()), _reduced),
}
