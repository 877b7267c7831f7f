"""`onnxloom quantize`."""

from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import typer

from executor.cli.options import (
    InputsOption,
    JsonOption,
    ModelArgument,
    ModelOrFolderOption,
    SeedOption,
    VariantOption,
    option,
)
from executor.cli.printing import echo, note, print_json, print_table
from executor.cli.process import Status
from executor.cli.samples import given_samples
from interchange.plain_text import inert

_LISTED = 8


def command(
    model: ModelArgument,
    output: ModelOrFolderOption,
    to: Annotated[str, option("--to", "TYPE", "float16, bfloat16, int8 or int4.")] = "int8",
    max_error: Annotated[
        float, option("--max-error", "E", "The relative error that the worst output may have.")
    ] = 0.01,
    inputs: InputsOption = None,
    activations: Annotated[
        str | None, option("--activations", "HOW", "For integers: dynamic, static (QDQ) or none.")
    ] = None,
    own_operators: Annotated[
        bool, typer.Option("--own-operators", help="Allow onnxruntime's own operators.")
    ] = False,
    html: Annotated[
        Path | None, option("--html", "FILE", "Also write the report as a page.")
    ] = None,
    variant: VariantOption = None,
    seed: SeedOption = None,
    as_json: JsonOption = False,
) -> int:
    """Write the smallest model in a narrower type that stays within an error budget.

    If none does, the most exact one is written, and the exit status is 1. For an
    exported folder, -i gives recordings, or a text file with a passage on each line.
    """
    from executor.pipelines.folder import is_folder
    from executor.quantization.folders import read_passages
    from executor.quantization.quantizing import quantize
    from interchange.files import load
    from interchange.files.storage import check_new_folder, check_writable

    source: Any = model
    if is_folder(model):
        check_new_folder(output)
        feeds = read_passages(inputs) if inputs else None
    else:
        check_writable(output)
        source = load(model)
        feeds = given_samples(source, inputs) if inputs else None
    result = quantize(
        source,
        to,
        feeds=feeds,
        variant=variant,
        max_error=max_error,
        activations=activations,
        own_operators=own_operators,
        seed=seed or 0,
    )
    result.save(output)
    if html:
        result.write_html(html)
    if as_json:
        print_json({"file": str(output), **result.to_dict()})
    else:
        titles = ["Before", "After", "Ratio"]
        print_table(["", *titles], result.figures(), right=titles)
        echo()
        for name, reason in islice(result.kept.items(), _LISTED):
            echo(inert(f"{name} stays {reason}"))
        if (more := len(result.kept) - _LISTED) > 0:
            echo(f"{more} more stay wider. --html and --json list them.")
        for text in (*result.notes, result.headline):
            echo(inert(text))
    note(f"Wrote {output}")
    return Status.SUCCESS if result.ok else Status.DISAGREEMENT
