"""`onnxloom grad`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from executor.cli.options import (
    MODEL_FILE,
    InputsOption,
    JsonOption,
    ModelArgument,
    SeedOption,
    SignatureOption,
    StraightThroughOption,
    option,
    parse_signature,
)
from executor.cli.printing import echo, note, print_json, print_table
from executor.cli.process import Status
from executor.terminal import progress
from interchange.errors import InputError

if TYPE_CHECKING:
    import onnx_ir as ir

    from executor.ports import Port
    from executor.validation.gradients import GradientReport

_MOST_ROWS = 20


def command(
    model: ModelArgument,
    of: Annotated[
        list[str] | None,
        option("--of", "NAME", "What to differentiate. Default: the only float output."),
    ] = None,
    wrt: Annotated[
        list[str] | None,
        option(
            "--wrt", "NAME", "An input, weight or intermediate. Repeatable. Default: the weights."
        ),
    ] = None,
    output: Annotated[Path | None, option("--output -o", MODEL_FILE, "The model to write.")] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Verify against float64 finite differences.")
    ] = False,
    straight_through: StraightThroughOption = False,
    inputs: InputsOption = None,
    seed: SeedOption = None,
    meanings: SignatureOption = None,
    as_json: JsonOption = False,
) -> Status:
    """Append backward nodes to a model, in standard ONNX."""
    from executor.ports import Port
    from interchange.autodiff import grad
    from interchange.files import load, save

    if output is None and not check:
        raise InputError("Give -o FILE to write the gradient model, or --check to verify it.")
    if (inputs or meanings) and not check:
        raise InputError("Inputs (-i) and their --signature are only used by --check.")
    if check and straight_through:
        raise InputError("Straight-through gradients are not true ones, so --check cannot pass.")
    forward, settings = load(model), {"seed": seed or 0, **parse_signature(meanings)}
    backward = grad(forward, of or None, wrt or None, straight_through=straight_through)
    report = _check(forward, of or None, wrt or None, inputs, settings) if check else None
    if output is not None:
        save(backward, output)

    added = {
        "inputs": list(map(Port.of, backward.graph.inputs[len(forward.graph.inputs) :])),
        "outputs": list(map(Port.of, backward.graph.outputs[len(forward.graph.outputs) :])),
    }
    if as_json:
        names = {side: [port.name for port in ports] for side, ports in added.items()}
        checked = {} if report is None else {"ok": report.ok, "check": report}
        print_json({"file": output and str(output), "added": names, **checked})
    else:
        _print_ports(added)
        if report is not None:
            _print_report(report)
        if output is not None:
            note(f"Wrote {output}")
    return Status.SUCCESS if report is None or report.ok else Status.DISAGREEMENT


def _check(
    model: "ir.Model",
    of: list[str] | None,
    wrt: list[str] | None,
    inputs: list[str] | None,
    settings: dict[str, Any],
) -> "GradientReport":
    from executor.data.reading import read_feeds
    from executor.ports import Port
    from executor.validation.gradients import check_gradients

    feeds = read_feeds(inputs, [Port.of(value) for value in model.graph.inputs])
    with progress("Checking gradients") as show:
        return check_gradients(
            model, of, wrt, feeds=feeds, progress=lambda _, total: show(total=total), **settings
        )


def _print_ports(added: "dict[str, list[Port]]") -> None:
    rows = [(side[:-1], p.name, p.describe()) for side, ports in added.items() for p in ports]
    print_table(["Added", "Name", "Type"], rows[:_MOST_ROWS])
    if len(rows) > _MOST_ROWS:
        echo(f"and {len(rows) - _MOST_ROWS:,} more, which --json lists", "dim")


def _print_report(report: "GradientReport") -> None:
    doubtful = [found for found in report.derivatives if found.verdict in ("wrong", "kink")]
    if doubtful:
        echo()
        rows = [(d.tensor, d.analytic, d.numeric, d.verdict) for d in doubtful[:_MOST_ROWS]]
        columns = ["Tensor", "Backward", "Differences", "Verdict"]
        print_table(columns, rows, right=columns[1:3])
    echo(f"\n{report}", "green" if report.ok else "red")
