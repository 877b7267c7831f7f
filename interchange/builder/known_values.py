"""Follows small integer tensors through shape arithmetic while an expression is built.

Exporters compute most shapes in the graph (Shape, Gather, Concat, Reshape), and ONNX's own
inference loses even the rank there. A term's `known` array is either its exact value, or an object
array whose elements are ints, symbols of sizes, or None where nothing is known.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
import onnx_ir as ir

from interchange.builder.expression import Call, Term
from interchange.builder.types import Type
from interchange.operators import traits
from interchange.tensors import Array, Dim

MOST_KNOWN = 64


def exact_value(term: Term | None) -> Array | None:
    """A term's value, if all of it is known."""
    if term is None or term.known is None or term.known.dtype != term.type.dtype:
        return None
    return term.known


def known_sizes(term: Term | None) -> list[Dim] | None:
    """The elements of a shape tensor, if at least their number is known."""
    if term is None:
        return None
    elements = _elements(term)
    return None if elements is None or elements.ndim != 1 else list(elements)


def propagate(call: Call, to: Type) -> Array | None:
    """What is known of the value of a call's first output, which has this type."""
    rule = _RULES.get(call.op_type)
    if rule is None or call.domain or to.dtype.kind not in "ib":
        return None
    shape = _small_static_shape(to)
    if shape is None:
        return None
    try:
        result = rule(call.attributes, *call.inputs)
        elements = np.empty(shape, object)
        elements[...] = np.reshape(result, shape) if traits(call).is_view else result
        is_exact = all(isinstance(element, int) for element in elements.flat)
        return elements.astype(to.dtype) if is_exact else elements
    except (TypeError, ValueError, IndexError, AttributeError, ArithmeticError):
        return None  # Something that the rule needs is unknown.


def _small_static_shape(of: Type) -> tuple[int, ...] | None:
    if of.shape is None:
        return None
    sizes = tuple(size for size in of.shape if isinstance(size, int))
    return sizes if len(sizes) == len(of.shape) and prod(sizes) <= MOST_KNOWN else None


def _elements(term: Term) -> Any:
    if term.type.dtype.kind not in "ib":
        return None
    if term.known is not None:
        return term.known.astype(object)
    shape = _small_static_shape(term.type)
    return None if shape is None else np.full(shape, None, object)


def _integers(term: Term | None) -> Any:
    value: Any = exact_value(term)
    return value.tolist()


def _shape(attributes: Mapping[str, Any], x: Any) -> Array:
    return np.array(x.type.shape[attributes.get("start") : attributes.get("end")], object)


def _cast(attributes: Mapping[str, Any], x: Term) -> Any:
    if attributes["to"] != ir.DataType.INT64:  # Only int64 is sure to hold every size.
        raise ValueError
    return _elements(x).view()


def _slice(_: Any, x: Term, starts: Term, ends: Term, *rest: Term | None) -> Any:
    axes, steps = (*rest, None, None)[:2]
    count = len(_integers(starts))
    result = _elements(x)
    for start, end, axis, step in zip(
        _integers(starts),
        _integers(ends),
        _integers(axes) if axes else range(count),
        _integers(steps) if steps else [1] * count,
        strict=True,
    ):
        size = result.shape[axis]
        result = np.take(result, np.arange(size)[max(start, -size) : end : step], axis)
    return result


def _elementwise(function: Callable[..., Any], arity: int = 2) -> Callable[..., Any]:
    apply = np.frompyfunc(function, arity, 1)
    return lambda _, *terms: np.array(apply(*(_elements(term).view() for term in terms)), object)


def _arithmetic(function: Callable[[int, int], int], neutral: int) -> Callable[..., Any]:
    def combine(a: Dim, b: Dim) -> Dim:
        if isinstance(a, int) and isinstance(b, int):
            return function(a, b)
        return a if b == neutral else None

    return _elementwise(combine)


def _equal(a: Dim, b: Dim) -> bool | None:
    if a is None or b is None:
        return None
    if a == b or (isinstance(a, int) and isinstance(b, int)):
        return a == b
    return False if any(isinstance(size, int) and size < 0 for size in (a, b)) else None


def _same_elements(_: Any, x: Term, *others: Any) -> Any:
    return _elements(x).view()


def _concat(attributes: Mapping[str, Any], *parts: Term) -> Any:
    arrays: Sequence[Array] = [_elements(part) for part in parts]
    return np.concatenate(arrays, attributes["axis"])


_RULES: dict[str, Callable[..., Any]] = {
    "Shape": _shape,
    "Size": lambda _, x: np.array(prod(map(operator.index, x.type.shape)), object),
    "Cast": _cast,
    "Slice": _slice,
    "Concat": _concat,
    "Gather": lambda a, x, i: np.array(_elements(x).take(_integers(i), a.get("axis", 0)), object),
    "Transpose": lambda a, x: _elements(x).transpose(a.get("perm")),
    "ConstantOfShape": lambda a, _: a["value"].item(),
    "Add": _arithmetic(operator.add, 0),
    "Sub": _arithmetic(operator.sub, 0),
    "Mul": _arithmetic(operator.mul, 1),
    "Div": _arithmetic(lambda a, b: abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1), 1),
    "Equal": _elementwise(_equal),
    "Where": _elementwise(lambda c, a, b: None if c is None else a if c else b, 3),
    **dict.fromkeys(("Identity", "Reshape", "Squeeze", "Unsqueeze", "Expand"), _same_elements),
}
