"""Traces Python functions into the bodies of If, Loop, Scan and SequenceMap."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import onnx_ir as ir

from interchange.builder.expression import Body, Origin, Scope, Term, ancestors, current_scope
from interchange.builder.inference.sequence_ranks import element_rank
from interchange.builder.leaves import as_value
from interchange.builder.types import Type, may_be_equal
from interchange.builder.value import Value
from interchange.errors import BuildError
from interchange.tensors import numpy_type, onnx_type

Traced: TypeAlias = tuple[dict[str, Body], Sequence[Type]]

_COUNTER = Type(np.dtype(np.int64), ())
_CONDITION = Type(np.dtype(bool), ())


class NamedArguments(NamedTuple):
    """A function for a body, with the names that a file gives to the body's inputs."""

    function: Callable[..., Any]
    names: Sequence[str | None]

    def __call__(self, *arguments: Value) -> Any:
        return self.function(*arguments)


def trace(function: Callable[..., Any], types: Iterable[Type]) -> Body:
    """Calls a function on placeholders of these types. It returns a value, or a list or tuple."""
    if not callable(function):
        raise BuildError(f"A body must be a Python function, not {type(function).__name__}.")
    scope = Scope()
    names = iter(function.names if isinstance(function, NamedArguments) else ())
    arguments = tuple(
        Term(of.with_symbols(), Origin.ARGUMENT, next(names, None), scope=scope) for of in types
    )
    token = current_scope.set(scope)
    try:
        returned = function(*map(Value, arguments))
        values = returned if isinstance(returned, list | tuple) else [returned]
        results = tuple(as_value(value).term for value in values)
        check_visible(results)
    finally:
        current_scope.reset(token)
        scope.is_open = False
    terms, calls = ancestors(results, stop=lambda term: term.scope is not scope)
    captures = tuple(term for term in terms if term.scope is not scope)
    return Body(scope, arguments, results, calls, captures)


def check_visible(terms: Iterable[Term | None]) -> None:
    for term in terms:
        if term is not None and term.scope is not None and not term.scope.is_open:
            raise BuildError(
                f"{Value(term)!r} was made inside a branch or loop body and does not exist outside "
                "it. Return it from that function instead."
            )


def _if(inputs: Sequence[Term], attributes: Mapping[str, Any]) -> Traced:
    (condition,) = inputs
    sizes = condition.type.shape or ()
    if condition.type.dtype != bool or not may_be_equal(sizes, (1,) * len(sizes)):
        raise BuildError(f"The condition of an If must be one bool, not {condition.type}.")
    bodies = {name: trace(attributes[name], ()) for name in ("then_branch", "else_branch")}
    first, second = (_types(body.results) for body in bodies.values())
    _check_alike("The two branches must return the same types", first, second)
    return bodies, [a.common(b) for a, b in zip(first, second, strict=True)]


class _LoopHistory:
    """What earlier traces showed of a loop, and of the loops in its body in the order met.

    A loop that is traced again, because the one around it is, goes on from what it had found.
    Starting over would double the work with each level.
    """

    def __init__(self) -> None:
        self.carried: dict[int, Type] = {}
        self._inner: defaultdict[int, _LoopHistory] = defaultdict(_LoopHistory)

    def trace(self, function: Callable[..., Any], types: Iterable[Type]) -> Body:
        token = _histories.set(self._inner[position] for position in itertools.count())
        try:
            return trace(function, types)
        finally:
            _histories.reset(token)


def _relaxed(of: Type, old: Type) -> Type:
    """A type without the sizes, or the rank, that an older one had to give up."""
    if of.shape is None or old.shape is None or len(of.shape) != len(old.shape):
        return of.with_shape(None) if old.shape is None else of
    pairs = zip(of.shape, old.shape, strict=True)
    return of.with_shape(None if was is None else size for size, was in pairs)


_histories: ContextVar[Iterator[_LoopHistory] | None] = ContextVar("histories", default=None)


def _loop(inputs: Sequence[Term | None], attributes: Mapping[str, Any]) -> Traced:
    history = next(_histories.get() or iter([_LoopHistory()]))
    initial = enumerate(term.type for term in inputs[2:] if term)
    carried = [_relaxed(of, history.carried.get(position, of)) for position, of in initial]
    # Runtimes want the body to declare the rank of the first condition, which may be 1.
    rank = next((len(term.type.shape or ()) for term in inputs[1:2] if term), 0)
    controls = [_COUNTER, _CONDITION.with_shape([1] * rank)]
    while True:
        body = history.trace(attributes["body"], [*controls, *carried])
        taken, given = _types(body.arguments[2:]), _types(body.results[1 : 1 + len(carried)])
        _check_alike("A loop body must return the types that it takes", taken, given)
        # A carried value may change its shape: assume less of it, until that holds for every trip.
        stable = [
            assumed.common(before.common(after))
            for assumed, before, after in zip(carried, taken, given, strict=True)
        ]
        if stable == carried:
            break
        carried, history.carried = stable, dict(enumerate(stable))
    stacked = [_with_axis(of, 0, None) for of in _types(body.results[1 + len(carried) :])]
    # A loop may start from an optional, and end with what that holds.
    finals = [a._replace(container=b.container) for a, b in zip(carried, given, strict=True)]
    return {"body": body}, [*finals, *stacked]


def _scan(inputs: Sequence[Term], attributes: Mapping[str, Any]) -> Traced:
    count = len(inputs) - attributes["num_scan_inputs"]
    carried, sequences = _types(inputs[:count]), _types(inputs[count:])
    axes = attributes.get("scan_input_axes", (0,) * len(sequences))
    lengths, slices = zip(*map(_split_axis, sequences, axes), strict=True)
    if len({length for length in lengths if isinstance(length, int)}) > 1:
        given = ", ".join(map(str, sequences))
        raise BuildError(f"Scan needs sequences of one length, but got {given}.")
    body = trace(attributes["body"], [*carried, *slices])
    returned, emitted = _types(body.results[:count]), _types(body.results[count:])
    problem = "A scan body must return its state with the same types and shapes"
    _check_alike(problem, carried, returned, shapes=True)
    axes = attributes.get("scan_output_axes", (0,) * len(emitted))
    stacked = [_with_axis(of, axis, lengths[0]) for of, axis in zip(emitted, axes, strict=True)]
    return {"body": body}, [*carried, *stacked]


def _sequence_map(inputs: Sequence[Term], attributes: Mapping[str, Any]) -> Traced:
    body = trace(attributes["body"], map(_element_type, inputs))
    return {"body": body}, [_sequence_of(term.type) for term in body.results]


def _element_type(term: Term) -> Type:
    """What the body of a SequenceMap sees of an input: one element, or a whole tensor."""
    if term.type.container is None:
        return term.type
    rank = element_rank(term)
    return Type(term.type.dtype, None if rank is None else (None,) * rank)


def _flex_attention(inputs: Sequence[Term], attributes: Mapping[str, Any]) -> Traced:
    types = _types(inputs)
    if any(of.shape is not None and len(of.shape) != 4 for of in types):
        raise BuildError(f"FlexAttention needs 4 dimensions, not {', '.join(map(str, types))}.")
    q, k, v = (of.shape or (None,) * 4 for of in types)
    default = onnx_type(np.promote_types(types[0].dtype, np.float32))
    scores = Type(numpy_type(attributes.get("softmax_precision", default)), (*q[:3], k[2]))
    names = (name for name in ("score_mod", "prob_mod") if name in attributes)
    bodies = {name: trace(attributes[name], [scores]) for name in names}
    for name, body in bodies.items():
        _check_alike(f"{name} must keep the type", [scores], _types(body.results), shapes=True)
    return bodies, [types[0].with_shape((*q[:3], v[3]))]


def _sequence_of(element: Type) -> Type:
    return Type(element.dtype, None, ir.SequenceType(ir.TensorType(onnx_type(element.dtype))))


def _types(terms: Iterable[Term]) -> list[Type]:
    return [term.type for term in terms]


def _check_alike(problem: str, a: Sequence[Type], b: Sequence[Type], shapes: bool = False) -> None:
    if len(a) != len(b) or any(
        x.dtype != y.dtype or (shapes and not may_be_equal(x.shape, y.shape))
        for x, y in zip(a, b, strict=True)
    ):
        first, second = (", ".join(map(str, types)) for types in (a, b))
        raise BuildError(f"{problem}, but ({first}) differs from ({second}).")


def _split_axis(of: Type, axis: int) -> tuple[Any, Type]:
    if of.shape is None:
        return None, of
    if not -len(of.shape) <= axis < len(of.shape):
        raise BuildError(f"Scan cannot step along axis {axis} of {of}.")
    sizes = list(of.shape)
    return sizes.pop(axis), of.with_shape(sizes)


def _with_axis(of: Type, axis: int, size: Any) -> Type:
    if of.shape is None:
        return of
    position = axis % (len(of.shape) + 1)
    return of.with_shape((*of.shape[:position], size, *of.shape[position:]))


TRACERS: dict[str, Callable[[Any, Mapping[str, Any]], Traced]] = {
    "FlexAttention": _flex_attention,
    "If": _if,
    "Loop": _loop,
    "Scan": _scan,
    "SequenceMap": _sequence_map,
}
