"""Turns what a user calls a model into a sorted and checked onnx-ir model."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from interchange.errors import Error, FileError, LimitError, ModelError
from interchange.examples import PREFIX, model_path
from interchange.files.checks import check_and_sort
from interchange.files.content import is_text, peek, read_text, unpacked
from interchange.files.conversion import collector_paused, deserialize
from interchange.files.copying import copy_model
from interchange.files.diagnosis import other_than_model
from interchange.files.external import DataFolder, MappedTensor
from interchange.files.spilling import Spill
from interchange.files.storage import PathLike, as_path, identity, opened, scratch_folder
from interchange.files.text import parse_text
from interchange.files.weights import alias, check_tensor, from_bytes, replace_tensors
from interchange.files.wire import Take, Truncated, read_binary, read_bytes

ModelLike: TypeAlias = str | os.PathLike[str] | onnx.ModelProto | ir.Model

_ATTEMPTS = 100  # Only a writer that never pauses outlasts this many.
_LEAST_SPILLED_BYTES = 2**24  # Below this, a copy in memory costs less than a file.


def load(path: PathLike) -> ir.Model:
    """Reads a model file: binary or text, gzipped or not. External weights are mapped.

    The nodes come back sorted, and sparse weights dense. A file that is damaged, or no model at
    all, raises an error that says what it is.
    """
    return _load_settled(path, None)


def _load_settled(path: PathLike, spill: Spill | None) -> ir.Model:
    source = (
        model_path(path) if isinstance(path, str) and path.startswith(PREFIX) else as_path(path)
    )
    for _ in range(_ATTEMPTS):
        # A save switches the model before it touches the old data. So if the model is still in
        # place once its data is mapped, they belong together. While open, it keeps its inode.
        with opened(source) if identity(source) else nullcontext():
            before, folder = identity(source), DataFolder(source.parent, source)
            try:
                model = _load(source, folder, spill)
                if not folder.files or identity(source) == before:
                    return model
            except (Error, OSError):
                if identity(source) == before:
                    raise
    raise FileError(f"{source} keeps being replaced while it is read. Wait for what writes it.")


def _load(source: Path, folder: DataFolder, spill: Spill | None) -> ir.Model:
    proto, weights = read_proto(source, spill.take if spill else read_bytes)
    try:
        with collector_paused():
            model = deserialize(proto)
            named = {proto.graph.initializer[i].name: data for i, data in weights.items()}
            _attach(model, named, spill.tensor if spill else from_bytes)
            replace_tensors(model, lambda tensor: _resolved(tensor, folder))
            check_and_sort(model)
    except Error as error:
        raise type(error)(f"{source}: {error}") from error.__cause__
    return model


def as_model(model: ModelLike) -> ir.Model:
    """A sorted and checked model that the caller may modify, whichever way it was given."""
    if isinstance(model, str | os.PathLike):
        return load(model)
    with collector_paused():
        if isinstance(model, onnx.ModelProto):
            copy = deserialize(model)
            replace_tensors(copy, lambda tensor: alias(_resolved(tensor, None)))
        elif isinstance(model, ir.Model):
            copy = copy_model(model)
            map_external_data(copy)
        else:
            raise ModelError(
                "A model is a path, an onnx.ModelProto or an onnx_ir.Model, not "
                f"{type(model).__name__}."
            )
        check_and_sort(copy)
    return copy


def model_in(source: ModelLike) -> ModelLike:
    """The one model of a folder. Anything but a folder is given back."""
    if not isinstance(source, str | os.PathLike) or not as_path(source).is_dir():
        return source
    found = [*Path(source).glob("*.onnx"), *Path(source).glob("onnx/*.onnx")]
    if len(chosen := [path for path in found if path.stem == "model"] or found) != 1:
        raise FileError(f"{source} holds {len(found)} ONNX files. Name the one that is meant.")
    return chosen[0]


@contextmanager
def for_runtime(model: ModelLike) -> Iterator[ir.Model]:
    """As `as_model`. Within the block, a runtime can map the weights of a large single file."""
    with ExitStack() as stack:
        spilled = None
        if isinstance(model, str | os.PathLike):
            with suppress(OSError, FileError):  # Without room for a file, memory has to do.
                if as_path(model).stat().st_size >= _LEAST_SPILLED_BYTES:
                    folder = stack.enter_context(scratch_folder())
                    spilled = _load_settled(model, Spill(folder / "weights.data"))
        yield spilled or as_model(model)


def from_message(data: bytes, folder: Path | None) -> ir.Model:
    """Reads what `hand_over` gave in another process."""
    model = deserialize(onnx.ModelProto.FromString(data))
    files = DataFolder(folder) if folder else None
    replace_tensors(model, lambda tensor: _resolved(tensor, files))
    check_and_sort(model)
    return model


def map_external_data(model: ir.Model) -> None:
    """Maps the external tensors of a model that onnx-ir loaded itself, in place."""
    folder = cache(DataFolder)

    def mapped(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        if isinstance(tensor, ir.ExternalTensor) and not isinstance(tensor, MappedTensor):
            return _resolved(tensor, folder(Path(tensor.base_dir)))
        return tensor

    replace_tensors(model, mapped)


def read_proto(path: Path, take: Take = read_bytes) -> tuple[onnx.ModelProto, dict[int, Any]]:
    """A file's message, and the bytes that were taken out of its initializers, by position."""
    with unpacked(path, other_than_model) as file:
        head = peek(file)
        if is_text(head):
            return parse_text(read_text(file, path), path), {}
        return _read_binary(
            file, path, take, starts_as_model=head[0] == 0x08 and head[1:2] < b"\x40"
        )


def read_skeleton(path: Path) -> onnx.ModelProto:
    """A file's message, with the large weights of its main graph left unread."""
    return read_proto(path, lambda *_: None)[0]


def _read_binary(
    file: BinaryIO, path: Path, take: Take, *, starts_as_model: bool
) -> tuple[onnx.ModelProto, dict[int, Any]]:
    try:
        proto, weights = read_binary(file, take)
    except (ValueError, DecodeError) as error:
        if "MaxDepth" in str(error):
            raise LimitError(
                f"{path}: its subgraphs are nested deeper than protobuf can read (about 30 levels)."
            ) from error
        if not starts_as_model:
            raise FileError(f"{path} is not an ONNX model. Check the path.") from error
        state = "truncated" if isinstance(error, Truncated) else "damaged"
        raise FileError(f"{path} is {state}: {error}. Copy or download it again.") from error
    if not proto.HasField("graph"):
        raise FileError(
            f"{path} holds no graph. It is truncated, or another kind of protobuf file, such as "
            "a test-data tensor or a TensorFlow model."
        )
    return proto, weights


def _attach(
    model: ir.Model, weights: Mapping[str, Any], tensor: Callable[..., ir.TensorProtocol]
) -> None:
    for name, data in weights.items():
        value = model.graph.initializers.get(name)
        if value is not None and isinstance(value.const_value, ir.serde.TensorProtoTensor):
            value.const_value = tensor(data, value.const_value)


def _resolved(tensor: ir.TensorProtocol, folder: DataFolder | None) -> ir.TensorProtocol:
    check_tensor(tensor)
    if not isinstance(tensor, ir.ExternalTensor):
        return tensor
    if folder is None:
        raise ModelError(
            f"The tensor {tensor.name!r} has external data in {tensor.location!r}, and a "
            "ModelProto does not say in which folder. Pass the model's path instead."
        )
    return folder.read(tensor)
