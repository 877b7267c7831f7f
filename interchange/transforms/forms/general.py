"""Forms for any operator."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from interchange.autodiff.registry import find_rule
from interchange.builder import op
from interchange.builder.calls import apply, schema_of
from interchange.builder.expression import Call
from interchange.builder.function_bodies import expand
from interchange.builder.replay import replay_call
from interchange.builder.sizes import rank_of
from interchange.builder.value import Value
from interchange.graph.queries import subgraphs
from interchange.operators import traits
from interchange.operators.schemas import default_attributes
from interchange.tensors import HALF_TYPES
from interchange.transforms.rewriting import equivalent

Inputs = Sequence[Value | None]
Results = Sequence[Value] | None


def _is_plain(node: ir.Node) -> bool:
    """A random node would draw anew, and the nodes of a body have forms of their own."""
    return bool(node.inputs) and not traits(node).random and not any(True for _ in subgraphs(node))


def again(call: Call, inputs: Inputs, **changes: Any) -> Sequence[Value]:
    terms = tuple(None if x is None else x.term for x in inputs)
    return replay_call(replace(call, inputs=terms, attributes={**call.attributes, **changes}), {})


@equivalent(when=_is_plain)
def with_explicit_settings(*inputs: Value | None, call: Call, **given: Any) -> Results:
    """with every default spelt out, and its axis counted from the front"""
    if (schema := schema_of(call.op_type, call.domain, call.version)) is None:
        return None
    settings = {**default_attributes(schema), **given}
    rank = inputs[0] is not None and rank_of(inputs[0])
    # Some count their axis in a result that has one more.
    if rank and settings.get("axis", 0) < 0 and len(call.outputs[0].type.shape or ()) <= rank:
        settings["axis"] += rank
    return None if settings == given else again(call, inputs, **settings)


@equivalent(when=_is_plain)
def decomposed(*inputs: Value | None, call: Call, **_: Any) -> Results:
    """as the simpler operators that it fuses"""
    rule = find_rule(call.domain, call.op_type)
    return rule.apply(call, *inputs)[: len(call.outputs)] if rule and rule.decomposes else None


@equivalent(when=_is_plain)
def as_function_body(*inputs: Value | None, call: Call, **_: Any) -> Results:
    """as the operators by which the specification defines it"""
    return expand(call, list(inputs))


def _retyped(call: Call, inputs: Inputs, wider: Callable[[np.dtype[Any]], Any]) -> Results:
    """The node on inputs of wider types. None if it has none such, or converts types itself."""
    facts, types = traits(call), [None if x is None else wider(x.dtype) for x in inputs]
    if all(to is None for to in types) or call.domain or facts.quantizes or facts.quantized_inputs:
        return None
    wide = [
        x if x is None or to is None else op.cast(x, to=to)
        for x, to in zip(inputs, types, strict=True)
    ]
    results = apply(call.op_type, wide, call.attributes, len(call.outputs), version=call.version)
    pairs = zip(results, (term.type.dtype for term in call.outputs), strict=True)
    return [y if y.dtype == own else op.cast(y, to=own) for y, own in pairs]


@equivalent(when=_is_plain)
def in_float32(*inputs: Value | None, call: Call, **_: Any) -> Results:
    """in float32, between casts"""
    facts = traits(call)
    is_exact = bool(facts.moves or facts.chooses or facts.compares or facts.orders)

    def wider(dtype: np.dtype[Any]) -> Any:
        fits = dtype in HALF_TYPES or (is_exact and dtype.kind in "iu" and dtype.itemsize <= 2)
        return np.float32 if fits else None

    return None if facts.unread else _retyped(call, inputs, wider)


@equivalent(when=lambda node: _is_plain(node) and bool(traits(node).moves or traits(node).chooses))
def in_int32(*inputs: Value | None, call: Call, **_: Any) -> Results:
    """in int32, between casts"""
    facts = traits(call)
    data = [x if at in facts.moves or at in facts.chooses else None for at, x in enumerate(inputs)]
    if facts.converts or not any(
        x is not None and x.dtype.itemsize <= 2 and x.dtype.kind in "biu" for x in data
    ):
        return None
    wide = [
        x if own is None else op.cast(own, to=np.int32) for x, own in zip(inputs, data, strict=True)
    ]
    results = apply(call.op_type, wide, call.attributes, len(call.outputs), version=call.version)
    return [op.cast(y, to=term.type.dtype) for y, term in zip(results, call.outputs, strict=True)]


@equivalent(when=lambda node: _is_plain(node) and traits(node).elementwise)
def in_int64(*inputs: Value | None, call: Call, **_: Any) -> Results:
    """in int64, between casts"""
    if traits(call).converts or "direction" in call.attributes:  # A shift has no signed types.
        return None
    return _retyped(call, inputs, lambda t: np.int64 if t.kind in "iu" and t.itemsize < 8 else None)


def _is_number(x: Value | None) -> bool:
    return x is not None and not x.type.container and (x.type.is_float or x.dtype.kind in "iu")


def _behind(barrier: Callable[[Value], Value], call: Call, inputs: Inputs) -> Results:
    if not inputs or inputs[0] is None:
        return None
    return again(call, [barrier(inputs[0]), *inputs[1:]])


@equivalent(when=_is_plain)
def behind_a_maximum(*inputs: Value | None, call: Call, **_: Any) -> Results:
    """behind Max(x, x), which optimisers do not fuse across"""
    return _behind(lambda x: op.max(x, x), call, inputs) if _is_number(inputs[0]) else None


@equivalent(when=_is_plain)
def behind_a_copy(*inputs: Value | None, call: Call, **_: Any) -> Results:
    """behind a copy of its input, which optimisers do not fuse across"""

    def copied(x: Value) -> Value:
        row = op.unsqueeze(x, [0])
        return op.gather(op.concat(row, row, axis=0), 1, axis=0)

    return _behind(copied, call, inputs)


@equivalent(when=lambda node: _is_plain(node) and len(node.inputs) > 1)
def with_its_operands_copied(*inputs: Value | None, call: Call, **_: Any) -> Results:
    """with Max(x, x) on each operand, so that optimisers see no pattern"""
    to = call.outputs[0].type.dtype
    own = [op.max(x, x) if x is not None and _is_number(x) and x.dtype == to else x for x in inputs]
    return (
        again(call, own) if sum(a is not b for a, b in zip(own, inputs, strict=True)) > 1 else None
    )


@equivalent(when=lambda node: traits(node).broadcasts and len(node.inputs) > 1)
def with_explicit_broadcasting(*inputs: Value, call: Call, **_: Any) -> Results:
    """with its operands expanded to one shape"""
    if len({x.type.shape for x in inputs}) == 1:
        return None
    whole = inputs[0]
    for x in inputs[1:]:
        whole = op.expand(whole, op.shape(x))
    return again(call, [whole, *(op.expand(x, op.shape(whole)) for x in inputs[1:])])
