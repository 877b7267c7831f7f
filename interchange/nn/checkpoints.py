"""Loads weights by key into a module's tensors."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

from interchange.builder.leaves import PARAMETER_MARK, as_value
from interchange.builder.value import Value
from interchange.errors import BuildError, InputError, listing
from interchange.files import ModelLike, as_model
from interchange.files.arrays import read_arrays
from interchange.graph.constants import stored_tensor, stored_values
from interchange.nn.tensors import array_of, store
from interchange.tensors import to_array

Source: TypeAlias = Mapping[str, Any] | ModelLike

_MOST_LISTED = 40


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


def load(tensors: Mapping[str, Value], source: Source, strict: bool, path: str) -> IncompatibleKeys:
    """Changes either all the tensors that the source has, or none."""
    given = _read(source, tensors, path)
    new = {key: _as_value(key, given[key], tensors[key]) for key in tensors if key in given}
    # safetensors holds a tied weight once, and files may lack a count that no layer reads.
    filled = {id(tensors[key]) for key in new}
    absent = (key for key, tensor in tensors.items() if id(tensor) not in filled)
    missing = [key for key in absent if not key.endswith("num_batches_tracked")]
    extra = [key for key in given if key not in tensors]
    misshapen = [
        f"Misshapen key {key!r}: {list(x.shape)}, but the module has {list(tensors[key].shape)}."
        for key, x in new.items()
        if x.shape != tensors[key].shape
    ]
    unmatched = [
        f"{kind} keys: {listing(keys, _MOST_LISTED)}."
        for kind, keys in (("Missing", missing), ("Extra", extra))
        if keys
    ]
    if misshapen or (strict and unmatched):
        raise InputError(
            "The weights do not fit the module, so none was loaded.",
            *unmatched,
            *misshapen,
            "Rename the keys or change the layers. strict=False skips missing and extra keys.",
        )
    for key, value in new.items():
        if (array := array_of(value)) is None:
            tensors[key].copy_(value)
        else:
            store(tensors[key], array)
    return IncompatibleKeys(missing, extra)


def _as_value(key: str, given: Any, like: Value) -> Value:
    try:
        return as_value(given, like.dtype).to(like.dtype)
    except BuildError as error:
        raise InputError(f"The key {key!r} holds no weight for {like.type}. {error}") from None


def _read(source: Any, tensors: Mapping[str, Value], path: str) -> Mapping[str, Any]:
    if isinstance(source, Mapping):
        return source
    if hasattr(source, "state_dict"):
        raise InputError(f"Pass the state_dict() of this {type(source).__name__}.")
    if isinstance(source, str | os.PathLike) and not os.fspath(source).endswith(".onnx"):
        return read_arrays(source)
    found = {}
    for value in stored_values(as_model(source).graph):
        name, tensor = value.name or "", stored_tensor(value)
        key = name.removeprefix(path)
        if (
            tensor
            and name.startswith(path)
            and (key in tensors or tensor.doc_string == PARAMETER_MARK)
        ):
            found[key] = to_array(tensor)
    return found
