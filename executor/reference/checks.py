"""What the interpreter checks before a kernel runs: attributes, inputs, types and sizes."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from types import NoneType
from typing import Any, NamedTuple

import numpy as np
from onnx.defs import OpSchema

from interchange.errors import listing
from interchange.limits import check_tensor_size, current_limits
from interchange.operators import Traits
from interchange.tensors import FLOAT_TYPES, Array, DType, describe_tensor, onnx_type


def check_node(
    schema: OpSchema, inputs: Sequence[object | None], attributes: Mapping[str, Any]
) -> None:
    """Refuses a node that lacks an input or attribute that its operator needs, or has too many."""
    known, required = _attribute_names(schema)
    if unknown := attributes.keys() - known:
        raise ValueError(f"this operator has no attribute {listing(sorted(unknown))}")
    if missing := required - attributes.keys():
        raise ValueError(f"the attribute {min(missing)!r} is required")
    if len(inputs) > schema.max_input:
        raise ValueError(f"it has {len(inputs)} inputs, but takes at most {schema.max_input}")
    for position, formal in enumerate(_formals(schema)[: schema.min_input]):
        if formal.required and (position >= len(inputs) or inputs[position] is None):
            raise ValueError(f"the input {formal.name!r} is required")


@cache
def _attribute_names(schema: OpSchema) -> tuple[set[str], set[str]]:
    return set(schema.attributes), {name for name, a in schema.attributes.items() if a.required}


class _Formal(NamedTuple):
    name: str
    required: bool
    types: frozenset[str]
    variable: str | None
    """Inputs with the same variable must have the same element type."""


@cache
def _formals(schema: OpSchema) -> list[_Formal]:
    return [
        _Formal(
            formal.name,
            formal.option != OpSchema.FormalParameterOption.Optional,
            frozenset(formal.types),
            formal.type_str if formal.is_homogeneous else None,
        )
        for formal in schema.inputs
    ]


def check_types(schema: OpSchema, inputs: Sequence[Any], *, float64: bool) -> None:
    """Refuses types that the operator does not take, which NumPy would quietly promote."""
    types: list[Any] = [v.dtype if isinstance(v, np.ndarray) else type(v) for v in inputs]
    if float64:  # A large weight may still have its own type, until the kernel widens it.
        types = [np.dtype(np.float64) if each in FLOAT_TYPES else each for each in types]
    _check_types(schema, float64, *types)


@lru_cache(maxsize=4096, typed=True)
def _check_types(schema: OpSchema, float64: bool, *types: DType | type) -> None:
    formals = _formals(schema)
    bound: dict[str, DType] = {}
    for position, given in enumerate(types):
        formal = formals[min(position, len(formals) - 1)]
        if isinstance(given, type):
            if given is not NoneType and all(name.startswith("tensor") for name in formal.types):
                raise ValueError(f"the input {formal.name!r} must be a tensor")
        elif formal.types.isdisjoint(_spellings(given, float64)):
            raise ValueError(f"the input {formal.name!r} cannot be {_element(given)}")
        elif formal.variable and (first := bound.setdefault(formal.variable, given)) != given:
            both = f"{_element(first)} and {_element(given)}"
            raise ValueError(f"the inputs must have one element type, not {both}; add a Cast")


def _spellings(dtype: DType, float64: bool) -> list[str]:
    """The names that a schema may have for a tensor. Widened, a double stands for any float."""
    dtypes = FLOAT_TYPES if float64 and dtype == np.float64 else [dtype]
    tensors = [f"tensor({onnx_type(each).name.lower()})" for each in dtypes]
    return tensors + [f"optional({tensor})" for tensor in tensors]


def _element(dtype: DType) -> str:
    return describe_tensor(dtype, None).removesuffix("[...]")


def within_size_limit(facts: Traits, compute: Callable[..., Any], count: int) -> Callable[..., Any]:
    """A broadcasting kernel of `count` inputs that refuses an oversized result beforehand."""

    def checked(*inputs: Array) -> Any:
        dtype = bool if facts.compares else inputs[-1 if facts.chooses else 0].dtype
        check_tensor_size(np.broadcast_shapes(*{value.shape for value in inputs}), dtype)
        return compute(*inputs)

    def checked_pair(a: Array, b: Array) -> Any:
        if a.size * b.size * 16 <= current_limits().tensor_bytes or a.shape == b.shape:
            return compute(a, b)
        return checked(a, b)

    return checked_pair if count == 2 else checked
