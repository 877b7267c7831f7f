"""Shapes of common operators, worked out without onnx.

A question to onnx costs more than the rest of a node, and its cache only helps where shapes repeat.
With the shape from here, one answer about element types serves every call. A rule gives None
wherever something is unknown or wrong, which leaves the verdict and its wording to onnx.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from interchange.builder.expression import Term
from interchange.builder.inference.symbols import broadcast_shape
from interchange.builder.known_values import exact_value
from interchange.builder.types import Shape
from interchange.operators import traits_of


def direct_shape(
    op_type: str, inputs: Sequence[Term | None], attributes: Mapping[str, Any]
) -> Shape | None:
    """The shape of a call's only output, if a rule here is sure of it."""
    facts = traits_of(op_type)
    is_unary = facts.elementwise and len(inputs) == 1 and not facts.settings
    rule = _broadcast if is_unary or facts.broadcasts else _RULES.get(op_type)
    return rule(attributes, *inputs) if rule and inputs else None


def _broadcast(_: Any, *inputs: Term | None) -> Shape | None:
    result: Shape = ()
    for term in inputs:
        if term is None or (shape := term.type.shape) is None:
            return None
        if not result:
            result = shape
        elif shape and shape != result:
            for a, b in zip(result[::-1], shape[::-1], strict=False):
                if isinstance(a, int) and isinstance(b, int) and a != b and 1 not in (a, b):
                    return None
            result = broadcast_shape(result, shape)
    return result


def _concat(attributes: Mapping[str, Any], *parts: Term | None) -> Shape | None:
    shapes = [shape for term in parts if term and (shape := term.type.shape)]
    if len(shapes) < max(len(parts), 2) or len({len(shape) for shape in shapes}) > 1:
        return None
    columns, axis = list(zip(*shapes, strict=True)), attributes.get("axis")
    if axis is None or not -len(columns) <= axis < len(columns):
        return None
    lengths = columns.pop(axis := axis % len(columns))
    if any(len(set(column)) > 1 for column in columns):
        return None
    total = sum(lengths) if all(isinstance(length, int) for length in lengths) else None
    return (*shapes[0][:axis], total, *shapes[0][axis + 1 :])


def _slice(_: Any, x: Term | None, *arguments: Term | None) -> Shape | None:
    known = (value for value in map(exact_value, arguments) if value is not None)
    lists = [value.tolist() for value in known if value.ndim == 1 and value.dtype.kind == "i"]
    if x is None or not x.type.shape or len(lists) != len(arguments) or len(lists) not in (3, 4):
        return None
    shape, count = list(x.type.shape), len(lists[0])
    starts, ends, axes, steps = (*lists, [1] * count)[:4]
    touched = {axis % len(shape) for axis in axes if -len(shape) <= axis < len(shape)}
    if {len(touched), *map(len, lists)} != {count} or min(steps, default=0) < 1:
        return None
    for start, end, axis, step in zip(starts, ends, axes, steps, strict=True):
        size = shape[axis]
        shape[axis] = len(range(size)[start:end:step]) if isinstance(size, int) else None
    return tuple(shape)


_RULES: dict[str, Callable[..., Shape | None]] = {"Concat": _concat, "Slice": _slice}
