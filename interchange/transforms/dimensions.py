"""Fixes or renames the free dimensions of a model."""

from collections.abc import Mapping

import onnx_ir as ir

from interchange.errors import InputError, suggestion
from interchange.graph.queries import all_graphs, declared_shape, named_values
from interchange.transforms.inference import infer_terms


def set_dimensions(model: ir.Model, sizes: Mapping[str, int | str]) -> None:
    """Gives dimensions a size or another name, in place and wherever the model declares them.

    A key is a dimension's name, or an input and an axis: `x:0`.
    """
    values = [value for graph in all_graphs(model) for value in named_values(graph).values()]
    names = {dim for value in values for dim in declared_shape(value) or () if isinstance(dim, str)}
    by_name = {key: size for key, size in sizes.items() if key in names}
    by_place: dict[tuple[ir.Value, int], int | str] = {}
    for key in (key for key in sizes if key not in names):
        value, axis, dim = _place(model.graph, key, names)
        if isinstance(dim, int) and dim != sizes[key]:
            raise InputError(f"{key} is fixed at {dim}, and the nodes may count on that.")
        if isinstance(dim, str) and by_name.setdefault(dim, sizes[key]) != sizes[key]:
            raise InputError(f"{key} is the dimension {dim!r}, which is set to {by_name[dim]}.")
        by_place[value, axis] = sizes[key]

    for value in values:
        for axis, dim in enumerate(declared_shape(value) or ()):
            size = by_name.get(dim) if isinstance(dim, str) else by_place.get((value, axis))
            if size is not None:
                _set(value, axis, size)
    _follow_to_outputs(model)


def _place(graph: ir.Graph, key: str, names: set[str]) -> tuple[ir.Value, int, int | str | None]:
    name, _, number = key.rpartition(":")
    shapes = {value: declared_shape(value) or () for value in graph.inputs}
    for value, shape in shapes.items():
        if value.name == name and number in map(str, range(-len(shape), len(shape))):
            return value, int(number) % len(shape), shape[int(number)]
    unnamed = [f"{v.name}:{at}" for v in shapes for at, dim in enumerate(shapes[v]) if dim is None]
    hint = suggestion(key, [*sorted(names), *unnamed])
    raise InputError(f"The model has no free dimension {key!r}. {hint}")


def _set(value: ir.Value, axis: int, size: int | str) -> None:
    assert value.shape is not None
    value.shape = value.shape.copy()
    value.shape[axis] = size


def _follow_to_outputs(model: ir.Model) -> None:
    """Exporters leave the sizes of outputs unnamed, or give them names of their own."""
    terms = infer_terms(model)
    for value in model.graph.outputs:
        declared = declared_shape(value)
        inferred = terms[value].type.public_shape if value in terms else None
        if declared and inferred and len(declared) == len(inferred):
            for axis, (dim, size) in enumerate(zip(declared, inferred, strict=True)):
                if size is not None and (dim is None or (type(dim), type(size)) == (str, int)):
                    _set(value, axis, size)
