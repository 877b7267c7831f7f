"""The file that holds a stream's state: an .npz whose `header` names its version and model."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from interchange.errors import FileError, InputError, listing
from interchange.files import atomic
from interchange.files.arrays import read_arrays, write_npz
from interchange.files.storage import PathLike
from interchange.tensors import Array

FORMAT = "onnxloom stream state"
VERSION = 1


@dataclass(frozen=True)
class Snapshot:
    model: str
    """The model's fingerprint."""
    steps: int
    rows: int
    state: Mapping[str, Array]
    samples: Mapping[str, Array]
    """What the next frame starts with: its context, then any samples that have not run yet."""


def write_snapshot(snapshot: Snapshot, path: PathLike) -> None:
    header = {"format": FORMAT, "version": VERSION, "model": snapshot.model}
    counts = {"steps": snapshot.steps, "rows": snapshot.rows}
    arrays = {"header": np.array(json.dumps(header | counts))}
    for group, members in (("state", snapshot.state), ("samples", snapshot.samples)):
        arrays |= {f"{group}/{name}": array for name, array in members.items()}
    with atomic(path) as file:
        write_npz(file, arrays)


def read_snapshot(path: PathLike, model: str, names: list[str]) -> Snapshot:
    """The snapshot in a file, if it is of this model and has these states."""
    arrays = read_arrays(path)
    try:
        header = json.loads(arrays["header"].item())
        is_ours, version = header["format"] == FORMAT, header["version"]
        if is_ours and version == VERSION:
            groups = (_group(arrays, prefix) for prefix in ("state/", "samples/"))
            snapshot = Snapshot(header["model"], int(header["steps"]), int(header["rows"]), *groups)
    except (KeyError, TypeError, ValueError):
        is_ours = False
    if not is_ours:
        raise FileError(f"{path} is not a stream's saved state. Name a file that `save` wrote.")
    if version != VERSION:
        raise FileError(
            f"{path} has version {version!r} of the state format, and this onnxloom reads "
            f"{VERSION}. Upgrade onnxloom."
        )
    if snapshot.model != model:
        raise InputError(
            f"{path} was saved from another model, or from this one with other weights. Restore "
            "it into a stream of the model that saved it."
        )
    if snapshot.state and sorted(snapshot.state) != sorted(names):
        raise InputError(
            f"{path} holds the state {listing(snapshot.state)}, but this stream carries "
            f"{listing(names)}. Pair the state as when it was saved."
        )
    return snapshot


def _group(arrays: Mapping[str, Array], prefix: str) -> dict[str, Array]:
    return {key.removeprefix(prefix): x for key, x in arrays.items() if key.startswith(prefix)}
