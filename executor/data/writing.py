"""Writes a run's results, atomically, in the format that the extension names."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from executor.data.audio import write_wav
from executor.data.csv_lines import column_names, csv_line
from executor.data.json_files import tensor_object, to_json
from interchange.errors import FileError, InputError, listing
from interchange.files import atomic
from interchange.files.arrays import widened, write_npy, write_npz
from interchange.files.storage import PathLike, check_writable
from interchange.tensors import Array, to_tensor

RESULTS_VERSION = 1

_SUFFIXES = (".npz", ".npy", ".pb", ".json", ".csv", ".wav")


def check_results_path(path: PathLike) -> Path:
    """Refuses a path that `write_results` would, so that no run is wasted."""
    target = check_writable(path)
    if target.suffix.lower() not in _SUFFIXES:
        raise FileError(f"Cannot tell a format from {target}. End it with {', '.join(_SUFFIXES)}.")
    return target


def write_results(
    results: Mapping[str, Any], path: PathLike, rate: Callable[[], int | None] = lambda: None
) -> None:
    """Writes .npz, .json or .csv, or for a single array also .npy, .pb, or .wav at `rate()`."""
    target = check_results_path(path)
    suffix = target.suffix.lower()
    if suffix == ".json":
        with atomic(target, "w") as file:
            file.write(to_json({"version": RESULTS_VERSION, "outputs": as_objects(results)}) + "\n")
        return
    arrays = flattened(results)
    if suffix == ".csv":
        _write_table(arrays, target)
        return
    if suffix != ".npz" and len(arrays) != 1:
        raise InputError(
            f"A {suffix} file holds one array, but the results are {listing(arrays)}. Write .npz, "
            "or choose one with --tensor NAME."
        )
    with atomic(target) as file:
        if suffix == ".npz":
            write_npz(file, arrays)
        elif suffix == ".npy":
            write_npy(file, *arrays.values())
        elif suffix == ".wav":
            write_wav(file, *next(iter(arrays.items())), rate())
        else:
            ((name, array),) = arrays.items()
            file.write(ir.serde.serialize_tensor(to_tensor(array, name)).SerializeToString())


def as_objects(value: Any) -> Any:
    """Results for JSON, with each array's type and shape beside its values."""
    if isinstance(value, Mapping):
        return {key: as_objects(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(as_objects, value))
    return tensor_object(value) if isinstance(value, np.ndarray) else value


def flattened(results: Mapping[str, Any]) -> dict[str, Array]:
    """Results as arrays: a sequence gives `NAME.0`..., a map `NAME.keys` and `NAME.values`."""
    arrays: dict[str, Array] = {}
    for name, value in results.items():
        for part, array in _parts(name, value):
            while part != name and (part in results or part in arrays):
                part += "_"
            arrays[part] = array
    return arrays


def _parts(name: str, value: Any) -> Iterator[tuple[str, Array]]:
    if isinstance(value, Mapping):
        yield f"{name}.keys", np.array(list(value))
        yield f"{name}.values", np.array(list(value.values()))
    elif isinstance(value, list) and value and _are_rows_of_one_table(value):
        yield f"{name}.keys", np.array(list(value[0]))
        yield f"{name}.values", np.array([list(row.values()) for row in value])
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _parts(f"{name}.{index}", item)
    elif value is not None:
        yield name, np.asarray(value)


def _are_rows_of_one_table(items: list[Any]) -> bool:
    return all(isinstance(item, Mapping) and list(item) == list(items[0]) for item in items)


def _write_table(arrays: Mapping[str, Array], path: Path) -> None:
    tables = {name: np.atleast_1d(widened(array)) for name, array in arrays.items()}
    if len({len(table) for table in tables.values()}) > 1:
        raise InputError(
            f"A CSV file has a row for each index of the first axis, but {listing(arrays)} differ "
            "in that axis. Write .npz, or choose results with --tensor NAME."
        )
    with atomic(path, "w") as file:
        file.write(csv_line(column_names(tables)))
        file.writelines(map(csv_line, zip(*tables.values(), strict=True)))
