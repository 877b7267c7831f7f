"""What the generated functions of `interchange.op` cannot take from a schema."""

from collections.abc import Mapping
from typing import Any

from interchange.builder.leaves import as_value, constant
from interchange.builder.value import Operand, Value
from interchange.errors import BuildError
from interchange.graphs import constant_array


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
