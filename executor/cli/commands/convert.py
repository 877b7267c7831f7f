"""`onnxloom convert`."""

import re
from typing import Annotated

import typer

from executor.cli.options import JsonOption, ModelArgument, ModelOutputOption, option, parse_pairs
from executor.cli.written import write_model
from interchange.errors import InputError

_SIZE_HELP = "Fix a dimension (batch=1) or rename it (unk__1=batch). x:0 is axis 0 of the input x."
_WEIGHTS_HELP = "Put the weights in a .data file, or inside the model. Default: where they are."


def command(
    model: ModelArgument,
    output: ModelOutputOption,
    opset: Annotated[int | None, option("--opset", "N", "The opset to write, from 7.")] = None,
    sizes: Annotated[
        list[str] | None, option("--size", "NAME=N", f"{_SIZE_HELP} Repeatable.")
    ] = None,
    external_data: Annotated[
        bool | None, typer.Option("--external-data/--no-external-data", help=_WEIGHTS_HELP)
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Write a model with another opset, other dimensions, or its weights elsewhere."""
    from interchange.files import load
    from interchange.transforms.dimensions import set_dimensions
    from interchange.transforms.opsets import set_opset

    dimensions = {name: _size(text) for name, text in parse_pairs(sizes, "--size").items()}
    result = load(model)
    if dimensions:  # First, since some older forms need to know sizes.
        set_dimensions(result, dimensions)
    if opset is not None:
        set_opset(result, opset)
    write_model(result, output, as_json, external_data=external_data)


def _size(text: str) -> int | str:
    if re.fullmatch(r"[0-9]{1,18}", text):
        return int(text)
    if not re.match(r"[^\W\d]", text):
        raise InputError(f"--size takes a whole number or a name after the =, not {text!r}.")
    return text
