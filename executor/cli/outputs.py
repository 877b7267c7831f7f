"""Keeps every command from writing over a file that it reads, or over another of its outputs."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from executor.cli.options import MODEL_FILE, MODEL_OR_FOLDER
from executor.data.folders import is_same_place
from interchange.errors import InputError

OUTPUT_FLAGS = ("--output", "--save-", "--html", "--plot", "--repro", "--checkpoint")
"""An option that takes a path is an output if it starts with one of these, and else an input."""

_FILES = ("FILE", MODEL_FILE)  # Other outputs may be folders, which are filled only if empty.
_MODELS = (MODEL_FILE, MODEL_OR_FOLDER)
_READ = "which is an input of this command"


def sparing_inputs(
    parameters: Sequence[Any], arguments: Mapping[str, Any]
) -> AbstractContextManager[None]:
    """Checks a command's outputs against its arguments, and then against each file that it opens.

    The second catches what no argument names, such as external data, as it is read.
    """
    taken: list[tuple[str, str | Path, str]] = []
    outputs: list[tuple[Any, Path]] = []
    for parameter in parameters:
        flag, value = parameter.opts[0], arguments.get(parameter.name)
        if not flag.startswith(OUTPUT_FLAGS):
            taken += [(flag, path, _READ) for path in _paths(parameter, value)]
        elif isinstance(value, Path) and (parameter.metavar in _FILES or not value.is_dir()):
            outputs.append((parameter, value))
    if not outputs:
        return nullcontext()
    from interchange.files.storage import check_writable, refusing_to_read

    refusals = {}
    for parameter, path in sorted(outputs, key=lambda output: output[0].metavar not in _MODELS):
        flag, is_model = parameter.opts[0], parameter.metavar in _MODELS
        if parameter.metavar in _FILES:
            check_writable(path)
        same = {name: use for name, other, use in taken if is_same_place(path, other)}
        is_in_place = (
            flag == "--checkpoint"  # It is read first, and refused unless it is a checkpoint.
            or (flag == "--save-state" and same.pop("--restore-state", None))
            or (flag == "--output" and is_model and same.pop("model", None))
        )
        if not is_in_place:
            refusals[path] = _refusal(parameter, path, _READ)
            same.pop("model", None)  # Opening it will refuse, unless a wrong extension does first.
        if same:
            raise InputError(_refusal(parameter, path, next(iter(same.values()))))
        taken.append((flag, path, f"the file of {parameter.opts[-1]}"))
        if is_model:
            taken.append((flag, f"{path}.data", f"the data file of {parameter.opts[-1]}"))
    return refusing_to_read(refusals)


def _paths(parameter: Any, value: Any) -> Iterator[str | Path]:
    """The files that an argument may name. In `NAME=FILE`, both may hold an equals sign."""
    may_be_path = parameter.opts[0] == "--input" or not parameter.opts[0].startswith("-")
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, Path):
            yield item
        elif isinstance(item, str) and may_be_path:
            tails = (item.split("=", count)[-1] for count in range(item.count("=") + 1))
            yield from filter(os.path.isfile, map(os.path.expanduser, tails))


def _refusal(parameter: Any, path: Path, use: str) -> str:
    return f"{parameter.opts[-1]} would replace {path}, {use}. Name another file."
