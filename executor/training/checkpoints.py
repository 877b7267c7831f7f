"""Training state on disk."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from executor.data.archives import ArchiveFormat
from interchange.errors import InputError
from interchange.files.storage import PathLike
from interchange.tensors import Array

_FORMAT = ArchiveFormat(
    "onnxloom checkpoint", 1, "is not a whole onnxloom checkpoint. Choose another path."
)


@dataclass(frozen=True)
class Checkpoint:
    run: Mapping[str, Any]
    """What identifies the run: its settings, and digests of its model, weights and data."""
    state: dict[str, Array]
    losses: list[float]
    """One for each of the steps that led to `state`."""

    def save(self, path: PathLike) -> None:
        # As bytes, since .npz cannot name every element type.
        arrays = {
            f"state_{index}": np.frombuffer(array.tobytes(), np.uint8)
            for index, array in enumerate(self.state.values())
        }
        header = {"run": _as_stored(self.run), "state": list(self.state)}
        _FORMAT.write(path, header, {"losses": np.array(self.losses), **arrays})

    def restored(self, path: PathLike) -> "Checkpoint":
        """The checkpoint in a file, which must come from the same run."""
        with _FORMAT.read(path) as (header, arrays):
            ours = _as_stored(self.run)
            theirs = {"model": ours["model"], **header["run"]}  # The first release wrote none.
            if changed := sorted(key for key in ours | theirs if ours.get(key) != theirs.get(key)):
                raise InputError(
                    f"{path} belongs to a run with other {', '.join(changed)}. Use the same, or "
                    "choose another checkpoint file."
                )
            stored = {name: arrays[f"state_{index}"] for index, name in enumerate(header["state"])}
            state = {
                name: stored[name].view(like.dtype).reshape(like.shape)
                for name, like in self.state.items()
            }
            return Checkpoint(header["run"], state, list(map(float, arrays["losses"])))


def _as_stored(run: Mapping[str, Any]) -> Any:
    """Settings as JSON gives them back. They may be NumPy's numbers, or a loss that has no name."""
    return json.loads(json.dumps(run, default=_plain))


def _plain(value: object) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else type(value).__name__


def digest(arrays: Iterable[tuple[str, Array]]) -> str:
    hashed = hashlib.sha256()
    for name, array in sorted(arrays, key=lambda pair: pair[0]):
        hashed.update(f"{name}{array.dtype}{array.shape}".encode())
        hashed.update(repr(array.tolist()).encode() if array.dtype == object else array.tobytes())
    return hashed.hexdigest()
