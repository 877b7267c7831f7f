"""Training state on disk."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from executor.data.archives import ArchiveFormat
from interchange.errors import InputError
from interchange.files.storage import PathLike
from interchange.tensors import Array

_FORMAT = ArchiveFormat(
    "onnxloom checkpoint", 2, "is not a whole onnxloom checkpoint. Choose another path."
)


@dataclass(frozen=True)
class Checkpoint:
    run: Mapping[str, Any]
    """What identifies the run: its settings, and digests of its model, weights and data."""
    state: dict[str, Array]
    losses: list[float]
    """One for each of the steps that led to `state`."""
    validation: list[dict[str, float]] = field(default_factory=list)
    """The metrics after each epoch."""
    best: dict[str, Array] = field(default_factory=dict)
    """The weights that had the least validation loss."""

    def save(self, path: PathLike) -> None:
        # As bytes, since .npz cannot name every element type.
        arrays = {
            f"{kind}_{index}": array.reshape(-1).view(np.uint8)
            for kind, own in (("state", self.state), ("best", self.best))
            for index, array in enumerate(own.values())
        }
        header = {"run": _as_stored(self.run), "state": list(self.state), "best": list(self.best)}
        header["validation"] = self.validation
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

            def tensors(kind: str) -> dict[str, Array]:
                stored = {n: arrays[f"{kind}_{at}"] for at, n in enumerate(header.get(kind, ()))}
                likes = {n: self.state[n] for n in (self.state if kind == "state" else stored)}
                return {
                    n: stored[n].view(x.dtype).reshape(x.shape).copy() for n, x in likes.items()
                }

            losses, history = list(map(float, arrays["losses"])), header.get("validation", [])
            return Checkpoint(header["run"], tensors("state"), losses, history, tensors("best"))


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
