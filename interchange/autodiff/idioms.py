"""Operators that exporters spell in several nodes, and that are better differentiated whole."""

from collections.abc import Container
from dataclasses import replace
from math import isclose, prod, sqrt

from interchange.autodiff.registry import find_rule
from interchange.builder.expression import Call, Term
from interchange.builder.known_values import exact_value

_PARTS = ("Add", "Div", "Erf", "Gelu", "Mul")
_CLOSE = 1e-7  # A float32 rounding of the constant. The gradient is then as near as the function.


def as_whole(call: Call, kept: Container[Term]) -> Call:
    """The last call of an idiom as the one that they all stand for, unless a part is to be `kept`.
    Any other as it is."""
    return _as_angle(call, kept) if _is(call, "Atan") else _as_gelu(call, kept)


def _as_angle(call: Call, kept: Container[Term]) -> Call:
    """An angle is smooth where the quotient under its Atan is infinite."""
    quotient = call.inputs[0]
    if quotient is None or quotient in kept or quotient.call is None:
        return call
    if not _is(quotient.call, "Div") or any(map(_is_overridden, ("Atan", "Div"))):
        return call
    return replace(call, op_type="Atan2", inputs=quotient.call.inputs)


def _as_gelu(call: Call, kept: Container[Term]) -> Call:
    """`x * (erf(x / sqrt(2)) + 1) / 2`, in any order. Its rule keeps none of the parts, so a
    runtime can fuse them too."""
    if not _is(call, "Mul") or call.outputs[0].type.dtype.itemsize != 4:
        return call
    factors, half = _factors(call.outputs[0], kept, depth=2, is_root=True)
    if half != 0.5 or len(factors) != 2:
        return call
    for x, gate in factors, factors[::-1]:
        if _is_gate(gate, x, kept) and not any(map(_is_overridden, _PARTS)):
            return replace(call, op_type="Gelu", inputs=(x,), attributes={})
    return call


def _is(call: Call | None, name: str) -> bool:
    return call is not None and (call.domain, call.op_type) == ("", name)


def _is_overridden(name: str) -> bool:
    return (rule := find_rule("", name)) is None or rule.is_users


def _number(term: Term | None) -> float | None:
    known = exact_value(term)
    return None if known is None or known.ndim else float(known)


def _factors(
    term: Term, kept: Container[Term], depth: int, *, is_root: bool = False
) -> tuple[list[Term], float]:
    """The tensors of a product, and the product of its numbers."""
    if (number := _number(term)) is not None:
        return [], number
    call = term.call
    if call is None or not depth or (term in kept and not is_root):
        return [term], 1
    if _is(call, "Div") and (divisor := _number(call.inputs[1])) and call.inputs[0]:
        return [call.inputs[0]], 1 / divisor
    if not _is(call, "Mul"):
        return [term], 1
    parts = [_factors(x, kept, depth - 1) for x in call.inputs if x]
    return [x for own, _ in parts for x in own], prod(number for _, number in parts)


def _is_gate(gate: Term, x: Term, kept: Container[Term]) -> bool:
    if gate in kept or gate.call is None or not _is(gate.call, "Add"):
        return False
    for erf, one in gate.call.inputs, gate.call.inputs[::-1]:
        if erf and erf not in kept and erf.call and _is(erf.call, "Erf") and _number(one) == 1:
            scaled, scale = _factors(erf.call.inputs[0] or erf, kept, depth=1)
            return scaled == [x] and isclose(scale, sqrt(0.5), rel_tol=_CLOSE)
    return False
