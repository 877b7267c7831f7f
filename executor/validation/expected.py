"""The outputs that a user expects: saved ones, or those of a function."""

import inspect
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from executor.data.reading import read_file
from executor.ports import Port
from executor.validation.samples import saved_outputs
from interchange.errors import FileError, InputError, listing, suggestion
from interchange.files.arrays import read_arrays
from interchange.files.storage import as_path, read_errors


def read_expected(source: Any, outputs: Sequence[Port]) -> dict[str, Any]:
    """Outputs by name, from a file, a test-data folder, a mapping, a list or one array."""
    if isinstance(source, str | os.PathLike):
        path = as_path(source)
        with read_errors(path):
            if path.is_dir():
                if saved := saved_outputs(path, outputs):
                    return saved
                raise FileError(f"{path} is a folder without output_0.pb. Name a file inside it.")
        if path.suffix.lower() not in (".npz", ".safetensors"):
            return {outputs[0].name: read_file(path, replace(outputs[0], shape=None))}
        source = read_arrays(path)
    names = [port.name for port in outputs]
    if isinstance(source, Mapping) and source and source.keys() <= set(names):
        return dict(source)
    if source is None or (isinstance(source, Mapping) and not source):
        raise InputError(f"The expected side gives no output. The model has {listing(names)}.")
    items = list(_leaves(source))
    if isinstance(source, Mapping) and (len(items) != len(names) or source.keys() & set(names)):
        if known := {name: source[name] for name in names if name in source}:
            return known
        name = next(iter(source), "")
        raise InputError(f"The model has no output {name!r}. {suggestion(name, names)}")
    if not 0 < len(items) <= len(names):
        raise InputError(f"{len(items)} outputs are expected, but the model has {listing(names)}.")
    return dict(zip(names, items, strict=False))


def _leaves(result: Any) -> Iterator[Any]:
    """The tensors of a nested result, in the order that exporters flatten them."""
    if isinstance(result, Mapping):
        result = list(result.values())
    if isinstance(result, list | tuple) and not all(np.isscalar(item) for item in result):
        for item in result:
            yield from _leaves(item)
    elif result is not None:
        yield result


def call(function: Callable[..., Any], feeds: Mapping[str, Any]) -> Any:
    """Calls a user's function with the feeds: by name, in order, or as one mapping."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(function, torch.nn.Module):
        tensors = {name: torch.from_numpy(np.array(feed)) for name, feed in feeds.items()}
        with torch.no_grad():
            return _call(function, function.forward, tensors)
    return _call(function, function, {name: np.array(feed) for name, feed in feeds.items()})


def _call(function: Callable[..., Any], declared: Callable[..., Any], feeds: dict[str, Any]) -> Any:
    try:
        signature = inspect.signature(declared)
    except ValueError:  # NumPy's own functions have none, nor has a traced PyTorch module.
        return function(*feeds.values())
    parameters = signature.parameters
    by_name = [name for name, p in parameters.items() if p.kind is not p.POSITIONAL_ONLY]
    by_position = [name for name, p in parameters.items() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    if feeds.keys() <= set(by_name) or (len(parameters) == 1 and "**" in str(signature)):
        return _call_with(function, signature, feeds, (), feeds)
    if by_position[:1] in (["feeds"], ["feed"]):
        return function(feeds)
    if len(parameters) != 1 or "*" in str(signature):
        return _call_with(function, signature, feeds, tuple(feeds.values()), {})
    if len(feeds) != 1:
        return function(feeds)
    try:
        return function(*feeds.values())
    except (IndexError, KeyError, AttributeError):  # It looked the array up by name.
        return function(feeds)


def _call_with(
    function: Callable[..., Any],
    signature: inspect.Signature,
    names: Iterable[str],
    in_order: Sequence[Any],
    by_name: Mapping[str, Any],
) -> Any:
    try:
        return function(*in_order, **by_name)
    except TypeError:
        # Asked only now, since a decorator may supply some of the parameters.
        try:
            signature.bind(*in_order, **by_name)
        except TypeError as error:
            raise InputError(
                f"The function cannot take the model's inputs, {listing(names)}: {error}. Wrap it "
                "in one that does."
            ) from None
        raise
