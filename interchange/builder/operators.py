"""What the generated functions of `interchange.op` cannot take from a schema."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import onnx

from interchange.builder.leaves import as_value, constant
from interchange.builder.value import Operand, Value
from interchange.errors import BuildError
from interchange.graph.naming import function_name
from interchange.operators.schemas import constant_array


def keywords(function: Callable[..., Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a generated function's arguments that are attributes."""
    return {name: arguments[name] for name in _attribute_names(function)}


@cache
def _attribute_names(function: Callable[..., Any]) -> list[str]:
    return [name for name in inspect.getfullargspec(function).kwonlyargs if name != "outputs"]


def constant_operator(attributes: Mapping[str, Any]) -> Value:
    given = {name: value for name, value in attributes.items() if value is not None}
    if len(given) != 1 or "sparse_value" in given:
        raise BuildError(f"Constant takes exactly one dense value, but got {list(given)}.")
    return constant(given["value"] if "value" in given else constant_array(given))


def split_count(split: Operand | None, num_outputs: int | None) -> int:
    shape = (num_outputs,) if split is None else as_value(split).type.shape
    if shape is None or len(shape) != 1 or not isinstance(shape[0], int):
        raise BuildError("Split needs num_outputs, or a list of sizes whose length is known.")
    return shape[0]


def update_count(inputs: Sequence[Operand], states: int) -> int:
    """An optimiser takes weights, gradients and `states` more for each, and returns all but the
    gradients."""
    if not inputs or len(inputs) % (2 + states):
        raise BuildError(f"Expected {2 + states} tensors for each weight, but got {len(inputs)}.")
    return len(inputs) // (2 + states) * (1 + states)


def append_specifications(functions: Mapping[str, Any]) -> None:
    """Lets `help` show each operator's types and text, from the onnx that is installed."""
    for schema in onnx.defs.get_all_schemas():
        function = functions.get(function_name(schema.name))
        if function is None or not function.__doc__:
            continue
        described = [*schema.inputs, *schema.attributes.values(), *schema.outputs]
        parts = [function.__doc__, _types(schema), inspect.cleandoc(schema.doc or "")]
        parts += [f"{formal.name}: {formal.description}" for formal in described]  # type: ignore[attr-defined]
        function.__doc__ = "\n\n".join(parts)


def _types(schema: onnx.defs.OpSchema) -> str:
    inputs, outputs = (
        ", ".join(f"{formal.name}: {formal.type_str}" for formal in formals)
        for formals in (schema.inputs, schema.outputs)
    )
    lines = [f"({inputs}) -> ({outputs})"]
    for rule in schema.type_constraints:
        names = [name[7:-1] for name in rule.allowed_type_strs if name.startswith("tensor(")]
        if 0 < len(names) <= 12:  # A longer list means any type.
            lines.append(f"{rule.type_param_str} is one of: {', '.join(sorted(names))}")
    return "\n".join(lines)
