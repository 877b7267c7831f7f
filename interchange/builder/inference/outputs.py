"""The types of a call's outputs, from ONNX's inference for that one node."""

import re
from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx_ir as ir
from onnx.defs import OpSchema

from interchange.builder.expression import Term
from interchange.builder.inference.direct_shapes import direct_shape
from interchange.builder.inference.ml import ml_shapes
from interchange.builder.inference.refinement import refined
from interchange.builder.known_values import exact_value
from interchange.builder.protos import node_proto, type_from_proto, type_proto
from interchange.builder.types import Type
from interchange.errors import BuildError
from interchange.operators import traits_of
from interchange.tensors import Array, Dim, DType

# These common operators read no input's value to find a shape, so values would just miss the cache.
_SHAPED_BY_SHAPES = frozenset({"Concat", "Gather", "MatMul"})


class _FrozenArray(NamedTuple):
    """An array as the key of a cache."""

    dtype: DType
    shape: tuple[int, ...]
    elements: tuple[Any, ...]

    def thawed(self) -> Array:
        return np.array(self.elements, self.dtype).reshape(self.shape)


class _FrozenType(NamedTuple):
    type: Any

    def thawed(self) -> ir.TypeAndShape:
        return ir.TypeAndShape(self.type, None)


def infer(
    schema: OpSchema,
    inputs: Sequence[Term | None],
    attributes: Mapping[str, Any],
    output_count: int,
    *,
    use_shapes: bool = True,
) -> Sequence[Type]:
    """The output types, or a BuildError. Without `use_shapes`, only element types are checked."""
    name = schema.name
    domain = schema.domain
    if use_shapes and domain and (shapes := ml_shapes(domain, name, inputs, attributes)):
        elements = infer(schema, inputs, attributes, output_count, use_shapes=False)
        return [of.with_shape(shape) for of, shape in zip(elements, shapes, strict=False)]
    shape = direct_shape(name, inputs, attributes) if use_shapes and not domain else None
    use_shapes = use_shapes and shape is None
    symbols: dict[Dim, Dim] = {}
    if use_shapes:
        types = tuple([term and _canonical(term.type, symbols) for term in inputs])
    else:
        types = tuple(
            [term and _shapeless(term.type.dtype, term.type.container) for term in inputs]
        )
    reads_values = use_shapes and name not in _SHAPED_BY_SHAPES
    values = tuple([_read_value(name, term) for term in inputs]) if reads_values else ()
    frozen = (
        tuple([(key, _frozen(value)) for key, value in attributes.items()]) if attributes else ()
    )
    try:
        results: Sequence[Type] = _infer(schema, types, values, frozen, output_count)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError) as error:
        given = ", ".join(str(term.type) if term else "None" for term in inputs)
        settings = "".join(f", {key}={value!r}" for key, value in attributes.items())
        cause = re.sub(r"\[\w+Error\] ?", "", str(error)).strip().rstrip(".")
        raise BuildError(f"{name}({given}{settings}): {cause}.") from None
    results = _restored(results, symbols) if symbols else results
    if shape is not None:
        results = [results[0].with_shape(shape)]
        return refined(name, inputs, attributes, results) if None in shape else results
    return refined(name, inputs, attributes, results) if use_shapes else results


@lru_cache(maxsize=256)
def _shapeless(dtype: DType, container: Any) -> Type:
    return Type(dtype, None, container)


def _canonical(of: Type, symbols: dict[Dim, Dim]) -> Type:
    """The type with its anonymous symbols renumbered from 0, so that like calls hit the cache."""
    for size in of.shape or ():
        if isinstance(size, str) and size[0] == "?" and size not in symbols:
            symbols[size] = f"?{len(symbols)}"
    return of.with_shape([symbols.get(s, s) for s in of.shape]) if symbols and of.shape else of


def _restored(types: Sequence[Type], symbols: Mapping[Dim, Dim]) -> list[Type]:
    original = {short: size for size, short in symbols.items()}
    return [t.with_shape([original.get(s, s) for s in t.shape]) if t.shape else t for t in types]


def _read_value(op_type: str, term: Term | None) -> Hashable:
    if term is None or term.known is None:
        return None
    is_read = term.type.dtype.kind == "i" or traits_of(op_type).sized_by_floats
    return _frozen(exact_value(term)) if is_read else None


def _frozen(value: Any) -> Hashable:
    if isinstance(value, np.ndarray):
        return _FrozenArray(value.dtype, value.shape, tuple(value.ravel().tolist()))
    if isinstance(value, ir.TypeAndShape):
        return _FrozenType(value.type)
    hashable: Hashable = value
    return hashable


@lru_cache(maxsize=4096)
def _infer(
    schema: OpSchema,
    types: tuple[Type | None, ...],
    values: tuple[_FrozenArray | None, ...],
    attributes: tuple[tuple[str, Any], ...],
    output_count: int,
) -> tuple[Type, ...]:
    node = _bare_node(schema, tuple(of is not None for of in types), attributes, output_count)
    inferred = onnx.shape_inference.infer_node_outputs(
        schema,
        node,
        {f"x{index}": type_proto(of) for index, of in enumerate(types) if of},
        {f"x{index}": _tensor_proto(value) for index, value in enumerate(values) if value},
    )
    # A few operators infer nothing for some outputs, which are float32 or like the first input.
    is_float = not types or schema.outputs[0].types == {"tensor(float)"}
    default = types[0].dtype if not is_float and types[0] else np.dtype(np.float32)
    protos = (inferred.get(name, onnx.TypeProto()) for name in node.output)
    return tuple(type_from_proto(proto, default) for proto in protos)


@lru_cache(maxsize=1024)
def _bare_node(
    schema: OpSchema,
    is_given: tuple[bool, ...],
    attributes: tuple[tuple[str, Any], ...],
    output_count: int,
) -> onnx.NodeProto:
    thawed = {
        k: v.thawed() if isinstance(v, _FrozenArray | _FrozenType) else v for k, v in attributes
    }
    return node_proto(schema, is_given, thawed, output_count)


@lru_cache(maxsize=1024)
def _tensor_proto(value: _FrozenArray) -> onnx.TensorProto:
    return onnx.numpy_helper.from_array(value.thawed())
