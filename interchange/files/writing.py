"""Writes models, so that a failure at any moment leaves a model that loads."""

import gzip
import os
import re
import shutil
from contextlib import suppress
from itertools import chain, count
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir
from google.protobuf.message import EncodeError

from interchange.errors import Error, FileError, LimitError
from interchange.files.conversion import collector_paused, serialize
from interchange.files.copying import copy_model
from interchange.files.external import DATA_USERS, DataWriter, MappedTensor, reference_to
from interchange.files.protos import Parts
from interchange.files.reading import ModelLike, as_model, map_external_data, read_skeleton
from interchange.files.storage import (
    PathLike,
    atomic,
    check_writable,
    exclusive,
    opened,
    real_path,
    refusing_to_read,
)
from interchange.files.text import print_text, text_format_of
from interchange.files.weights import byte_size, raw_bytes, replace_tensors, stored_tensors
from interchange.files.wire import with_weights_put_in
from interchange.limits import describe_bytes

# Protobuf stops at 2 GiB. The margin is for nodes and names.
MOST_EMBEDDED_BYTES = 2**31 - 2**27
_LEAST_STREAMED = 2**16  # Elements.


def to_proto(model: ModelLike) -> onnx.ModelProto:
    """The model as an `onnx.ModelProto` that holds all its weights, external ones too."""
    source = model if isinstance(model, ir.Model) else as_model(model)
    with collector_paused():
        tensors = _fitting_tensors(source)
        if any(isinstance(tensor, ir.ExternalTensor) for tensor in tensors):
            source = copy_model(source)
            map_external_data(source)
            replace_tensors(source, _embedded)
        return serialize(source)


def _fitting_tensors(model: ir.Model) -> list[ir.TensorProtocol]:
    tensors = stored_tensors(model)
    if (size := sum(map(byte_size, tensors))) >= 2**31:
        raise LimitError(
            f"The model has {describe_bytes(size)} of weights, and a ModelProto can store only "
            "2 GiB. Pass the model itself on, or write it with interchange.save."
        )
    return tensors


def _embedded(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    """A tensor that is serialised with its data."""
    return tensor.embedded() if isinstance(tensor, MappedTensor) else tensor


def save(model: ModelLike, path: PathLike, *, external_data: bool | None = None) -> None:
    """Writes a model atomically, in the form that the extension names.

    Args:
        model: A path, an `onnx.ModelProto` or an `onnx_ir.Model`.
        path: `.onnx`, `.onnxtxt`, `.textproto` or `.json`, each with an optional `.gz`.
        external_data: Whether weights go to a `.data` file beside the model. By default they do
            if they were loaded from one, or are too large for a single file.
    """
    target = check_writable(path)
    copy = as_model(model)
    file = real_path(target)
    if _is_needed_by_another(file, file):
        raise FileError(
            f"Saving to {target} would replace the weights of a model that was loaded. Name "
            "another file."
        )
    if external_data is None:
        external_data = _needs_data_file(copy)
    if not external_data and (text_format_of(target) or target.suffix.lower() == ".gz"):
        _write(to_proto(copy), target)
    elif not external_data:
        _write_whole(copy, target)
    elif file.exists() and not file.is_file():
        raise FileError(f"A model with external data cannot be written to {path}. Name a file.")
    else:
        with exclusive(file):
            _save_with_data(copy, target)


def fits_one_message(size: int) -> bool:
    """Whether this many bytes of weights can stay inside a model."""
    return size <= MOST_EMBEDDED_BYTES


def _needs_data_file(model: ir.Model) -> bool:
    # The list must not outlive this call: Windows cannot replace a file that is still mapped.
    tensors = stored_tensors(model)
    was_external = any(isinstance(tensor, MappedTensor) for tensor in tensors)
    return was_external or not fits_one_message(sum(map(byte_size, tensors)))


def _write(proto: onnx.ModelProto, path: Path) -> None:
    form = text_format_of(path)
    data = print_text(proto, form).encode() if form else to_bytes(proto)
    if path.suffix.lower() == ".gz":
        data = gzip.compress(data, compresslevel=6, mtime=0)
    with atomic(path) as file:
        file.write(data)


class _Placeholder(ir.Tensor[Any]):
    """A tensor that is serialised without its data."""

    def tobytes(self) -> bytes:
        return b""


def _is_streamed(tensor: ir.TensorProtocol) -> bool:
    is_plain = tensor.dtype != ir.DataType.STRING and tensor.dtype.bitwidth >= 8
    return is_plain and tensor.size >= _LEAST_STREAMED


def _write_whole(model: ir.Model, path: Path) -> None:
    """Large weights go straight to the file. A message and its bytes would each hold a copy."""
    weights = {}
    for position, value in enumerate(model.graph.initializers.values()):
        tensor = value.const_value
        if tensor is not None and _is_streamed(tensor):
            weights[position] = raw_bytes(tensor)
            value.const_value = _Placeholder(
                tensor.numpy(), tensor.dtype, name=value.name, doc_string=tensor.doc_string
            )
            value.const_value.metadata_props.update(tensor.metadata_props)
    skeleton = to_bytes(to_proto(model))
    pieces = with_weights_put_in(skeleton, weights) if weights else [skeleton]
    if sum(map(len, pieces)) >= 2**31:
        raise LimitError("The model is over 2 GiB, which no file holds. Use external_data=True.")
    with atomic(path) as file:
        file.writelines(pieces)


def to_bytes(proto: onnx.ModelProto) -> bytes:
    """A model in the binary form."""
    try:
        return proto.SerializeToString()
    except (EncodeError, ValueError) as error:
        raise LimitError(
            f"Protobuf cannot write the model ({error}): it is over 2 GiB, or its subgraphs are "
            "nested too deep. For a large model, save with external_data=True."
        ) from error


def _save_with_data(model: ir.Model, path: Path) -> None:
    """Two files cannot be replaced at once, so data only ever goes where no model file points."""
    target = real_path(path)
    replaced = [file for file in _own_data_files(target) if not _is_needed_by_another(file, target)]
    stem = _data_stem(target)
    usual = target.with_name(f"{stem}.data")
    numbered = (target.with_name(f"{stem}.{number}.data") for number in count(1))
    data = next(file for file in chain([usual], numbered) if not os.path.lexists(file))
    try:
        with atomic(data) as file:
            replace_tensors(model, DataWriter(file, data.name))
            empty = file.tell() == 0
        _write(serialize(model), path)
    except BaseException:
        if data not in _own_data_files(target):
            data.unlink(missing_ok=True)
        raise
    if empty:
        replaced.append(data)
    elif usual in replaced and data != usual:
        # The new model is complete. A failure from here on costs only the usual name.
        with suppress(FileError):
            _move_data(model, path, data, usual)
            replaced.append(data)
    for old in set(replaced).difference(_own_data_files(target)):
        with suppress(OSError):
            old.unlink()


def _move_data(model: ir.Model, path: Path, source: Path, destination: Path) -> None:
    def moved(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        if isinstance(tensor, ir.ExternalTensor):
            return reference_to(destination.name, tensor.offset or 0, tensor)
        return tensor

    with opened(source) as old, atomic(destination) as new:
        shutil.copyfileobj(old, new, 2**24)
    replace_tensors(model, moved)
    _write(serialize(model), path)


def _data_stem(model_file: Path) -> str:
    """The file's name without what a location cannot hold: a Windows separator or drive, or bytes
    that are not UTF-8."""
    return re.sub(r"\\|(?<=^.):|[\ud800-\udfff]", "_", model_file.name)


def _own_data_files(model_file: Path) -> list[Path]:
    """The data files that a model file points to and that are named after it."""
    own = re.compile(rf"{re.escape(_data_stem(model_file))}(\.\d+)?\.data")
    return [model_file.with_name(name) for name in _locations(model_file) if own.fullmatch(name)]


def _is_needed_by_another(data: Path, model_file: Path) -> bool:
    """Whether a file holds weights for a model that was loaded, other than `model_file`."""
    users = DATA_USERS.get(real_path(data), {}).copy()
    users.pop(model_file, None)
    return data.exists() and any(not user or at in _locations(user) for user, at in users.items())


def _locations(model_file: Path) -> set[str]:
    try:
        with refusing_to_read({}):  # To look at an earlier output does not make it an input.
            tensors = Parts(read_skeleton(model_file)).tensors()
    except Error:
        return set()
    return {str(e.value) for tensor in tensors for e in tensor.external_data if e.key == "location"}
