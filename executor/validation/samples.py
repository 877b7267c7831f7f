"""Feeds and expected outputs, in all the forms that users keep them in."""

import inspect
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from executor.data.conversion import as_array
from executor.data.reading import read_bundle, read_file
from executor.signature import Port
from interchange.errors import FileError, InputError, listing, suggestion
from interchange.files.arrays import read_arrays
from interchange.files.storage import as_path, read_errors

_SAMPLE_SUFFIXES = (".npz", ".npy", ".pb", ".safetensors", ".json", ".csv")


@dataclass
class Given:
    """One sample. Its feeds may leave inputs out, to be generated."""

    name: str
    feeds: Mapping[str, Any]
    expected: Mapping[str, Any] = field(default_factory=dict)

    def with_feeds(self, more: Mapping[str, Any]) -> "Given":
        """Saved outputs no longer hold once a feed is replaced."""
        is_replaced = more.keys() & self.feeds.keys()
        return Given(self.name, {**self.feeds, **more}, {} if is_replaced else self.expected)


def model_file(model: Any) -> Any:
    """The model of a folder in the test-data layout, or else the argument itself."""
    is_layout = isinstance(model, str | os.PathLike) and os.path.isfile(Path(model, "model.onnx"))  # noqa: PTH113
    return Path(model, "model.onnx") if is_layout else model


def ports_of(model: ir.Model) -> tuple[list[Port], list[Port]]:
    return list(map(Port.of, model.graph.inputs)), list(map(Port.of, model.graph.outputs))


def sample_paths(path: Path) -> list[Path]:
    """The samples that a path stands for: itself, or what a folder of samples holds."""
    with read_errors(path):
        if not path.is_dir() or (path / "input_0.pb").exists() or (path / "output_0.pb").exists():
            return [path]
        entries = sorted(path.iterdir(), key=lambda entry: _natural(entry.name))
        found = [entry for entry in entries if entry.is_dir() and any(entry.glob("*put_0.pb"))]
    found = found or [entry for entry in entries if entry.suffix.lower() in _SAMPLE_SUFFIXES]
    if not found:
        raise FileError(f"{path} holds no test_data_set_N folder and no file of inputs.")
    return found


def _natural(name: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)


def read_samples(feeds: Any, inputs: Sequence[Port], outputs: Sequence[Port]) -> Iterator[Given]:
    """Reads one sample at a time, from a mapping, a path, or a list of those."""
    if feeds is None or isinstance(feeds, Mapping):
        yield Given("", feeds or {})
    elif isinstance(feeds, Given):
        yield feeds
    elif isinstance(feeds, str | os.PathLike):
        yield from (read_sample(path, inputs, outputs) for path in sample_paths(as_path(feeds)))
    elif isinstance(feeds, Sequence | Iterator):
        for item in feeds:
            yield from read_samples(item, inputs, outputs)
    else:
        raise InputError(
            "Feeds are a mapping of input names to arrays, a file or folder, or a list of those, "
            f"not {type(feeds).__name__}."
        )


def read_sample(path: Path, inputs: Sequence[Port], outputs: Sequence[Port]) -> Given:
    if not path.is_dir():
        return Given(path.name, read_bundle(path, inputs))
    feeds = read_bundle(path, inputs) if (path / "input_0.pb").exists() else {}
    return Given(path.name, feeds, saved_outputs(path, outputs))


def saved_outputs(folder: Path, outputs: Sequence[Port]) -> dict[str, Any]:
    """The outputs that a test-data folder holds, which may be none."""
    files = ((port, folder / f"output_{index}.pb") for index, port in enumerate(outputs))
    return {port.name: read_file(file, port) for port, file in files if file.exists()}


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


def comparable(value: Any, like: Any, name: str) -> Any:
    """An expected output in the type of the model's own."""
    if isinstance(like, list) and isinstance(value, list | tuple) and len(value) == len(like):
        return [comparable(*pair, name) for pair in zip(value, like, strict=True)]
    if not isinstance(like, np.ndarray):
        return value
    return as_array(value, like.dtype, f"The expected output {name!r}")


def call(function: Callable[..., Any], feeds: Mapping[str, Any]) -> Any:
    """Calls a user's function with the feeds: by name, in order, or as one mapping."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(function, torch.nn.Module):
        tensors = {name: torch.from_numpy(np.array(feed)) for name, feed in feeds.items()}
        with torch.no_grad():
            return _call(function, inspect.signature(function.forward), tensors)
    try:
        signature = inspect.signature(function)
    except ValueError:  # NumPy's own functions have none.
        return function(*feeds.values())
    return _call(function, signature, {name: np.array(feed) for name, feed in feeds.items()})


def _call(function: Callable[..., Any], signature: inspect.Signature, feeds: dict[str, Any]) -> Any:
    parameters = signature.parameters
    by_name = [name for name, p in parameters.items() if p.kind is not p.POSITIONAL_ONLY]
    if feeds.keys() <= set(by_name) or (len(parameters) == 1 and "**" in str(signature)):
        return function(**feeds)
    if len(parameters) != 1 or "*" in str(signature):
        return function(*feeds.values())
    if len(feeds) != 1 or set(parameters) & {"feeds", "feed"}:
        return function(feeds)
    try:
        return function(*feeds.values())
    except (IndexError, KeyError, AttributeError):  # It looked the array up by name.
        return function(feeds)
