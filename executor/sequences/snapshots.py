"""The file that holds a stream's state: an .npz whose `header` names its version and model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from executor.data.archives import ArchiveFormat
from interchange.errors import InputError, listing
from interchange.files.storage import PathLike
from interchange.tensors import Array

_FORMAT = ArchiveFormat(
    "onnxloom stream state", 2, "is not a stream's saved state. Name a file that `save` wrote."
)


@dataclass(frozen=True)
class Snapshot:
    steps: int
    rows: int
    state: Mapping[str, Any]
    samples: Mapping[str, Array]
    """What the next frame starts with: its context, then any samples that have not run yet."""


def write_snapshot(snapshot: Snapshot, path: PathLike, fingerprints: Callable[[int], str]) -> None:
    """`fingerprints` gives the model's fingerprint for each version of the format."""
    lists = {name: x for name, x in snapshot.state.items() if isinstance(x, list)}
    header = {
        "model": fingerprints(_FORMAT.version),
        "steps": snapshot.steps,
        "rows": snapshot.rows,
        "sequences": {name: len(items) for name, items in lists.items()},
    }
    arrays = {f"state/{name}": x for name, x in snapshot.state.items() if name not in lists}
    arrays |= {f"{i}/{name}": x for name, items in lists.items() for i, x in enumerate(items)}
    arrays |= {f"samples/{name}": x for name, x in snapshot.samples.items()}
    _FORMAT.write(path, header, arrays)


def read_snapshot(path: PathLike, fingerprints: Callable[[int], str], names: list[str]) -> Snapshot:
    """The snapshot in a file, if it is of this model and has these states."""
    with _FORMAT.read(path) as (header, arrays):
        lengths = dict(header.get("sequences", {})).items()
        lists = {name: [arrays[f"{i}/{name}"] for i in range(length)] for name, length in lengths}
        state, samples = _group(arrays, "state/") | lists, _group(arrays, "samples/")
        snapshot = Snapshot(int(header["steps"]), int(header["rows"]), state, samples)
        model = header["model"]
    if model != fingerprints(header["version"]):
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
