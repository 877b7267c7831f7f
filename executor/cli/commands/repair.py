"""`onnxloom repair`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from executor.cli.options import (
    BackendsOption,
    InputsOption,
    JsonOption,
    ModelOutputOption,
    SeedOption,
    option,
)
from executor.cli.printing import echo, note, print_json
from executor.cli.process import Status
from executor.cli.samples import given_samples
from interchange.plain_text import inert


def command(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A model, or a folder of test data.")
    ],
    output: ModelOutputOption,
    backends: BackendsOption = None,
    inputs: InputsOption = None,
    repro: Annotated[
        Path | None, option("--repro", "DIR", "Where a fault that is left goes. Default: OUT.repro")
    ] = None,
    seed: SeedOption = None,
    as_json: JsonOption = False,
) -> int:
    """Rewrite the nodes that a backend gets wrong or refuses, and check the result.

    With several -b, one file is right on all of them. The exit status is 1 if a fault is left.
    """
    from executor.repairs.repairing import repair
    from executor.validation.rendering.terminal import verdict
    from executor.validation.samples import model_file
    from interchange.files import save
    from interchange.files.mending import read_and_mend
    from interchange.files.storage import check_new_folder
    from interchange.graph.naming import Names

    if repro is not None:
        check_new_folder(repro)
    feeds = given_samples(read_and_mend(model_file(model))[0], inputs) if inputs else None
    result = repair(model, backends or ["cpu"], feeds=feeds, seed=seed or 0)
    save(result.model, output)
    result.report.model = str(output)
    if as_json:
        changes = list(map(asdict, result.changes))
        print_json({"file": str(output), "changes": changes, "report": result.report.to_dict()})
    else:
        for text in list(map(str, result.changes)) or ["Nothing was changed."]:
            echo(inert(text))
        echo()
        for line in verdict(result.report):
            echo(*line)
    note(f"Wrote {output}")
    if result.report.ok:
        return Status.SUCCESS
    taken = Names(path.name for path in output.parent.iterdir())
    folder = repro or output.with_name(taken.unique(f"{output.stem}.repro"))
    if result.report.write_repro(folder):
        note(f"Wrote {folder}, which shows the first fault that is left.")
    return Status.DISAGREEMENT
