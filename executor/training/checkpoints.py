"""Training state on disk: an .npz archive of numbered arrays, with a JSON header as `header`."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any
from zipfile import BadZipFile

import numpy as np

from interchange.errors import FileError, InputError
from interchange.files import atomic
from interchange.tensors import Array

FORMAT = "onnxloom checkpoint"
VERSION = 1


@dataclass
class Checkpoint:
    run: Mapping[str, Any]
    """What identifies the run: its settings, and digests of its weights and data."""
    state: dict[str, Array]
    losses: list[float]
    steps: int
    """How many steps led to `state`. An interrupted step may have added a loss beyond them."""

    def save(self, path: str | os.PathLike[str]) -> None:
        header = {"format": FORMAT, "version": VERSION, "run": self.run, "state": list(self.state)}
        # As bytes, since .npz cannot name every element type.
        arrays: dict[str, Any] = {
            f"state_{index}": np.frombuffer(array.tobytes(), np.uint8)
            for index, array in enumerate(self.state.values())
        }
        with atomic(path, "wb") as file:
            np.savez(file, header=json.dumps(header), losses=self.losses[: self.steps], **arrays)

    def restore(self, path: str | os.PathLike[str]) -> None:
        """Takes over the state in a file, which must come from the same run."""
        try:
            with np.load(path, allow_pickle=False) as archive:
                header = json.loads(archive["header"].item())
                self._check(header, path)
                state = {
                    name: archive[f"state_{index}"].view(like.dtype).reshape(like.shape)
                    for index, (name, like) in enumerate(
                        (n, self.state[n]) for n in header["state"]
                    )
                }
                self.state, self.losses = state, archive["losses"].tolist()
                self.steps = len(self.losses)
        except (OSError, ValueError, KeyError, TypeError, EOFError, BadZipFile) as error:
            raise FileError(
                f"{os.fspath(path)} is not a whole onnxloom checkpoint ({error}). Choose another "
                "path, or delete the file to start again."
            ) from None

    def _check(self, header: Mapping[str, Any], path: str | os.PathLike[str]) -> None:
        if header["format"] != FORMAT:
            raise ValueError("its header names another format")
        if header["version"] != VERSION:
            raise FileError(
                f"{os.fspath(path)} has format version {header['version']}, and this onnxloom "
                f"reads {VERSION}. Upgrade onnxloom."
            )
        ours, theirs = json.loads(json.dumps(self.run)), header["run"]
        if changed := sorted(key for key in ours | theirs if ours.get(key) != theirs.get(key)):
            raise InputError(
                f"{os.fspath(path)} belongs to a run with other {', '.join(changed)}. Use the "
                "same, or choose another checkpoint file."
            )


def digest(arrays: Iterable[tuple[str, Array]]) -> str:
    hashed = hashlib.sha256()
    for name, array in sorted(arrays, key=lambda pair: pair[0]):
        hashed.update(f"{name}{array.dtype}{array.shape}".encode())
        hashed.update(repr(array.tolist()).encode() if array.dtype == object else array.tobytes())
    return hashed.hexdigest()
