"""Computes values that are still expressions."""

from collections.abc import Mapping, Sequence
from typing import Any, overload

from executor.session import Session
from interchange.arguments import check_type
from interchange.builder.leaves import as_value
from interchange.builder.lowering import lower_for_any_opset
from interchange.builder.value import Operand, Value
from interchange.errors import InputError
from interchange.tensors import Array

__all__ = ["evaluate"]

Feeds = Mapping[str, Any] | Mapping[Value, Any] | None


@overload
def evaluate(
    values: Sequence[Operand], feeds: Feeds = None, backend: str = "reference", **settings: Any
) -> list[Array]: ...
@overload
def evaluate(
    values: Operand, feeds: Feeds = None, backend: str = "reference", **settings: Any
) -> Array: ...
def evaluate(
    values: Operand | Sequence[Operand],
    feeds: Feeds = None,
    backend: str = "reference",
    **settings: Any,
) -> Array | list[Array]:
    """Builds and runs a model: an array for one value, and a list for several.

    Args:
        values: Values that are computed together share their random draws.
        feeds: An array for each input, under its name or its value. Those that `values` do not
            depend on are ignored, so one mapping serves every part of an expression.
        backend: As for `Session`, which also takes the `settings`.
    """
    if not isinstance(values, list | tuple):
        return evaluate([values], feeds, backend, **settings)[0]  # type: ignore[list-item]
    check_type("feeds", feeds, Mapping[str | Value, Any] | None)
    if any(value is None for value in values):
        raise InputError("Cannot evaluate None. A `.grad` is None until `backward` reaches it.")
    if not values:
        return []
    outputs = {f"result:{index}": as_value(value).term for index, value in enumerate(values)}
    session = Session(lower_for_any_opset(outputs), backend, **settings)
    named = {k.name or "" if isinstance(k, Value) else k: v for k, v in (feeds or {}).items()}
    wanted = {port.name for port in session.inputs}
    if wanted <= named.keys():  # Otherwise a stray name may be a misspelling, worth pointing out.
        named = {name: named[name] for name in wanted}
    return list(session.run(named).values())
