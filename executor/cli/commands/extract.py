"""`onnxloom extract`."""

from typing import Annotated

from executor.cli.options import JsonOption, ModelArgument, ModelOutputOption, option
from executor.cli.written import write_model


def command(
    model: ModelArgument,
    outputs: Annotated[list[str], option("--to", "NAME", "A tensor to return. Repeatable.")],
    output: ModelOutputOption,
    inputs: Annotated[
        list[str] | None,
        option("--from", "NAME", "A tensor to take. Repeatable. Default: the model's inputs."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Cut out the part of a model between some of its tensors."""
    from interchange.transforms.extraction import extract

    write_model(extract(model, inputs, outputs), output, as_json)
