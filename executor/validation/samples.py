"""Samples, in all the forms that users keep them in."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from executor.data.folders import is_test_data, visible_entries
from executor.data.reading import read_bundle, read_file
from executor.ports import Port
from interchange.errors import FileError, InputError
from interchange.files.storage import as_path, read_errors

_SAMPLE_SUFFIXES = (".npz", ".npy", ".pb", ".safetensors", ".json", ".csv")


@dataclass
class GivenSample:
    """One sample. Its feeds may leave inputs out, to be generated."""

    name: str
    feeds: Mapping[str, Any]
    expected: Mapping[str, Any] = field(default_factory=dict)
    is_typed: bool = True
    """The expected outputs have their types on purpose, as in a test-data folder."""
    aim: str = ""
    """What a derived sample looks for. Such a one is checked node by node only if it goes wrong."""
    is_example: bool = False
    """It is what a module was exported with, and is to be tried at other sizes too."""

    def with_feeds(self, more: Mapping[str, Any]) -> "GivenSample":
        """Saved outputs no longer hold once a feed is replaced."""
        is_replaced = more.keys() & self.feeds.keys()
        return GivenSample(self.name, {**self.feeds, **more}, {} if is_replaced else self.expected)


def model_file(model: Any) -> Any:
    """The model of a folder in the test-data layout, or else the argument itself."""
    is_layout = isinstance(model, str | os.PathLike) and os.path.isfile(Path(model, "model.onnx"))  # noqa: PTH113
    return Path(model, "model.onnx") if is_layout else model


def has_test_data(folder: Any) -> bool:
    return any(Path(folder).glob("test_data_set_*"))


def model_and_feeds(model: Any, feeds: Any) -> tuple[Any, Any]:
    """A folder in the test-data layout brings its own samples, unless others are given."""
    file = model_file(model)
    return file, model if feeds is None and file is not model and has_test_data(model) else feeds


def sample_paths(path: Path) -> list[Path]:
    """The samples that a path stands for: itself, or what a folder of samples holds."""
    with read_errors(path):
        if not path.is_dir() or is_test_data(path) or (path / "output_0.pb").exists():
            return [path]
        entries = sorted(visible_entries(path), key=lambda entry: _natural(entry.name))
        found = [entry for entry in entries if entry.is_dir() and any(entry.glob("*put_0.pb"))]
    found = found or [entry for entry in entries if entry.suffix.lower() in _SAMPLE_SUFFIXES]
    if not found:
        raise FileError(f"{path} holds no test_data_set_N folder and no file of inputs.")
    return found


def _natural(name: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)


def read_samples(
    feeds: Any, inputs: Sequence[Port], outputs: Sequence[Port]
) -> Iterator[GivenSample]:
    """Reads one sample at a time, from a mapping, a path, or a list of those."""
    if feeds is None or isinstance(feeds, Mapping):
        yield GivenSample("", feeds or {})
    elif isinstance(feeds, GivenSample):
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


def read_sample(path: Path, inputs: Sequence[Port], outputs: Sequence[Port]) -> GivenSample:
    if not path.is_dir():
        return GivenSample(path.name, read_bundle(path, inputs))
    feeds = read_bundle(path, inputs) if (path / "input_0.pb").exists() else {}
    return GivenSample(path.name, feeds, saved_outputs(path, outputs))


def saved_outputs(folder: Path, outputs: Sequence[Port]) -> dict[str, Any]:
    """The outputs that a test-data folder holds, which may be none."""
    files = ((port, folder / f"output_{index}.pb") for index, port in enumerate(outputs))
    return {port.name: read_file(file, port) for port, file in files if file.exists()}
