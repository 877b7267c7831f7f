"""The file that holds a stream's state: an .npz whose `header` names its version and model."""

from collections.abc import Mapping
from dataclasses import dataclass

from executor.data.archives import ArchiveFormat
from interchange.errors import InputError, listing
from interchange.files.storage import PathLike
from interchange.tensors import Array

_FORMAT = ArchiveFormat(
    "onnxloom stream state", 1, "is not a stream's saved state. Name a file that `save` wrote."
)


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
    header = {"model": snapshot.model, "steps": snapshot.steps, "rows": snapshot.rows}
    groups = {"state": snapshot.state, "samples": snapshot.samples}
    arrays = {f"{group}/{name}": x for group, held in groups.items() for name, x in held.items()}
    _FORMAT.write(path, header, arrays)


def read_snapshot(path: PathLike, model: str, names: list[str]) -> Snapshot:
    """The snapshot in a file, if it is of this model and has these states."""
    with _FORMAT.read(path) as (header, arrays):
        groups = (_group(arrays, prefix) for prefix in ("state/", "samples/"))
        snapshot = Snapshot(header["model"], int(header["steps"]), int(header["rows"]), *groups)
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
