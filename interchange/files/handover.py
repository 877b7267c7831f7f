"""Gives a model of any size to a runtime, which can only take 2 GiB as one message."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, TypeVar

import onnx
import onnx_ir as ir

from interchange.files.conversion import serialize
from interchange.files.copying import copy_model
from interchange.files.external import DataWriter, MappedTensor, reference_to
from interchange.files.reading import map_external_data
from interchange.files.spilling import SpilledTensor
from interchange.files.storage import atomic, scratch_folder
from interchange.files.weights import byte_size, replace_tensors, stored_tensors
from interchange.files.writing import fits_one_message, to_proto

T = TypeVar("T")


class SerializedModel(NamedTuple):
    """A model that fits into one message."""

    proto: onnx.ModelProto
    folder: Path | None
    """Where the locations of its external data start, or None if it has no such data."""


@contextmanager
def hand_over(model: ir.Model, *, writable: bool = False) -> Iterator[SerializedModel]:
    """A model for a runtime to open within the block.

    Mapped weights stay in their own files where possible, and weights that fit no message go to a
    temporary folder. With `writable`, any folder is a temporary one, so that the model may be
    written into it for a runtime that only takes a path.
    """
    tensors = stored_tensors(model)
    fits = fits_one_message(sum(map(byte_size, tensors)))
    folder = None if writable else _folder_in_use(tensors)
    if folder is None and fits:
        yield SerializedModel(to_proto(model), None)
        return
    copy = copy_model(model)
    if folder is not None:
        replace_tensors(copy, lambda tensor: _relative_to(folder, tensor))
        yield SerializedModel(serialize(copy), folder)
        return
    map_external_data(copy)
    with scratch_folder() as scratch:
        with atomic(scratch / "weights.data") as file:
            replace_tensors(copy, DataWriter(file, "weights.data"))
        yield SerializedModel(serialize(copy), scratch)


def unmapped_bytes(model: ir.Model) -> int:
    """How much of the weights `hand_over` has to copy."""
    tensors = stored_tensors(model)
    mapped = (MappedTensor, SpilledTensor) if _folder_in_use(tensors) else ()
    return sum(byte_size(tensor) for tensor in tensors if not isinstance(tensor, mapped))


def open_with(model: ir.Model, opener: Callable[[onnx.ModelProto, Path | None], T]) -> T:
    """Hands a model over, and once more if a save replaced its data while the runtime read that."""
    tensors = stored_tensors(model)
    in_place = _folder_in_use(tensors)
    try:
        with hand_over(model) as (proto, folder):
            result = opener(proto, folder)
        if _folder_in_use(tensors) == in_place:
            return result
    except Exception:
        if _folder_in_use(tensors) == in_place:
            raise
    return open_with(model, opener)


def _folder_in_use(tensors: list[ir.TensorProtocol]) -> Path | None:
    """The folder of the mapped weights, if they are still there and the others fit a message."""
    mapped = [tensor for tensor in tensors if isinstance(tensor, MappedTensor | SpilledTensor)]
    files = {tensor.file for tensor in mapped}
    rest = sum(map(byte_size, tensors)) - sum(map(byte_size, mapped))
    if not mapped or not fits_one_message(rest):
        return None
    if any(isinstance(t, ir.ExternalTensor) and not isinstance(t, MappedTensor) for t in tensors):
        return None
    if len({file.path.anchor for file in files}) > 1 or not all(f.is_current() for f in files):
        return None
    return Path(os.path.commonpath([file.path.parent for file in files]))


def _relative_to(folder: Path, tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    if not isinstance(tensor, MappedTensor | SpilledTensor):
        return tensor
    return reference_to(tensor.file.path.relative_to(folder).as_posix(), tensor.offset or 0, tensor)
