"""The table of upgrades, and how one is called."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, TypeVar

from onnx.defs import OpSchema

from interchange.builder.value import Value
from interchange.operators.schemas import default_attributes

Function = TypeVar("Function", bound=Callable[..., Any])
Upgrade = Callable[[Sequence[Value | None], Mapping[str, Any], int], Sequence[Value]]

_UPGRADES: dict[str, tuple[int, Callable[..., Any]]] = {}


def upgrade(op_type: str, *, before: int) -> Callable[[Function], Function]:
    """Registers the rewrite for the versions of an operator below `before`.

    It takes the old node's inputs and, by keyword, its attributes with their old defaults. It may
    also ask for `output_count` and `version`.
    """

    def register(function: Function) -> Function:
        _UPGRADES[op_type] = before, function
        return function

    return register


@cache
def find_upgrade(schema: OpSchema) -> Upgrade | None:
    """The rewrite for this version of an operator, if it differs from the newest."""
    before, function = _UPGRADES.get(schema.name, (0, None))
    if schema.domain or function is None or schema.since_version >= before:
        return None
    parameters = inspect.signature(function).parameters

    def rewrite(
        inputs: Sequence[Value | None], attributes: Mapping[str, Any], output_count: int
    ) -> Sequence[Value]:
        offered = {"output_count": output_count, "version": schema.since_version}
        asked = {name: value for name, value in offered.items() if name in parameters}
        results = function(*inputs, **{**default_attributes(schema), **attributes, **asked})
        return results if isinstance(results, tuple) else (results,)

    return rewrite
