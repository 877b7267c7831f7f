"""Applies an operator to values: the one way in which an expression grows."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx.defs import OpSchema

from interchange.builder.attributes import normalized
from interchange.builder.bodies import TRACERS, check_visible
from interchange.builder.expression import Body, Call, GradientSlot, Origin, Term
from interchange.builder.inference import infer
from interchange.builder.known_values import propagate
from interchange.builder.leaves import as_value
from interchange.builder.types import Type
from interchange.builder.value import Operand, Value, producer
from interchange.errors import BuildError
from interchange.operators.schemas import find_schema
from interchange.tensors import FLOAT_TYPES, DType

NEWEST_OPSET = onnx.defs.onnx_opset_version()


def schema_of(op_type: str, domain: str = "", version: int | None = None) -> OpSchema | None:
    """The schema in whose terms a call is written."""
    return find_schema(domain, op_type, version or NEWEST_OPSET)


def apply(
    op_type: str,
    inputs: Sequence[Operand | None],
    attributes: Mapping[str, Any],
    output_count: int = 1,
    *,
    domain: str = "",
    version: int | None = None,
    lenient: bool = False,
) -> tuple[Value, ...]:
    """Calls an operator that onnx defines, after checking its inputs and attributes.

    A graph attribute is given as a Python function, which then decides the number of outputs.
    With `lenient`, shapes that do not fit are left for run time: a loaded model may hold such
    nodes in a branch that is never taken.
    """
    schema = schema_of(op_type, domain, version)
    if schema is None:
        raise BuildError(f"onnx {onnx.__version__} has no operator {op_type!r}.")
    terms = _as_terms(schema, inputs)
    settled = normalized(schema, attributes) if attributes else {}
    if op_type in TRACERS:
        bodies, types = TRACERS[op_type](terms, settled)
        settled |= bodies
    else:
        try:
            types = infer(schema, terms, settled, output_count)
        except BuildError:
            if not lenient:
                raise
            types = infer(schema, terms, settled, output_count, use_shapes=False)
    return record(op_type, terms, settled, types, domain=domain, version=version)


def record(
    op_type: str,
    inputs: Sequence[Term | None],
    attributes: Mapping[str, Any],
    types: Sequence[Type],
    *,
    domain: str = "",
    version: int | None = None,
) -> tuple[Value, ...]:
    """Makes a call whose output types the caller vouches for."""
    check_visible(inputs)
    call = Call(op_type, tuple(inputs), attributes, domain, version)
    if attributes:
        call.bodies = tuple([value for value in attributes.values() if isinstance(value, Body)])
    known = propagate(call, types[0])
    for of in types:
        call.outputs += (Term(of.with_symbols(), Origin.CALL, None, call, call.scope, None, known),)
        known = None
    return tuple(map(Value, call.outputs))


def assume(x: Value, of: Type, slot: GradientSlot | None = None) -> Value:
    """`x` as a new term of a type that the caller vouches for. It costs no node."""
    call = Call("Identity", (x.term,), {}, is_alias=True)
    slot = slot or GradientSlot()
    call.outputs = (Term(of.with_symbols(), Origin.CALL, None, call, call.scope, slot=slot),)
    return Value(call.outputs[0])


def prefer(fused: Value, composed: Value) -> Value:
    """One result in two forms. A model holds `fused` if its opset has that value's operator, and
    else `composed`, through which gradients go."""
    result = assume(composed, composed.type)
    producer(result).fused = fused.term
    return result


def _as_terms(schema: OpSchema, inputs: Sequence[Operand | None]) -> tuple[Term | None, ...]:
    count = len(inputs)
    while count and inputs[count - 1] is None:
        count -= 1
    terms: list[Term | None] = []
    for position, operand in enumerate(inputs[:count]):
        if operand is not None and not isinstance(operand, Value):
            operand = as_value(operand, _expected_type(schema, inputs, position))
        terms.append(None if operand is None else operand.term)
    return tuple(terms)


def _expected_type(schema: OpSchema, inputs: Sequence[Any], position: int) -> DType | None:
    """The type that a number or array takes: a sibling's, or the only one that the input allows."""
    formals = _formal_types(schema)
    if not formals:
        return None
    variable, only = formals[min(position, len(formals) - 1)]
    if only is not None or variable is None:
        return only
    for index, sibling in enumerate(inputs):
        if isinstance(sibling, Value) and formals[min(index, len(formals) - 1)][0] == variable:
            return sibling.dtype
    # Pow's exponent has a type of its own, yet `pow(float64, 0.1)` must not round it to float32.
    first = inputs[0]
    if type(inputs[position]) is float and isinstance(first, Value) and first.dtype in FLOAT_TYPES:
        return first.dtype
    is_empty_list = isinstance(inputs[position], list | tuple) and not inputs[position]
    return np.dtype(np.int64) if is_empty_list else None


@cache
def _formal_types(schema: OpSchema) -> list[tuple[str | None, DType | None]]:
    """For each input, the type variable that it shares with others, and its type if it is fixed."""
    formals: list[tuple[str | None, DType | None]] = []
    for formal in schema.inputs:
        names = [name[7:-1].upper() for name in formal.types if name.startswith("tensor(")]
        only = ir.DataType[names[0]].numpy() if len(formal.types) == len(names) == 1 else None
        formals.append((formal.type_str if formal.is_homogeneous else None, only))
    return formals
