"""`onnxloom train`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from executor.cli.options import (
    BackendOption,
    JsonOption,
    ModelArgument,
    ModelOrFolderOption,
    SeedOption,
    SignatureOption,
    StraightThroughOption,
    ThreadsOption,
    option,
    parse_signature,
)
from executor.cli.printing import note, print_json, print_table
from executor.terminal import progress

_MOST_ROWS = 10


def command(
    model: ModelArgument,
    data: Annotated[Path, option("--data -i", "FILE", "An .npz of the inputs and `target`.")],
    output: ModelOrFolderOption,
    loss: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="cross_entropy, nll, binary_cross_entropy, mse, l1, huber, kl_div, ctc, or a "
            "scalar of the model.",
        ),
    ] = None,
    of: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The prediction. Default: the only float output."),
    ] = None,
    wrt: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A weight to train. Repeatable. Default: all."),
    ] = None,
    optimizer: Annotated[
        str, typer.Option(metavar="NAME", help="sgd, momentum or adamw.")
    ] = "adamw",
    lr: Annotated[float, typer.Option(metavar="RATE", help="The learning rate.")] = 1e-3,
    momentum: Annotated[float | None, typer.Option(metavar="X", help="For SGD.")] = None,
    weight_decay: Annotated[
        float | None, typer.Option(metavar="X", help="Default: 0.01 for adamw, else 0.")
    ] = None,
    straight_through: StraightThroughOption = False,
    epochs: Annotated[int, typer.Option(min=1, metavar="N", help="Passes over the data.")] = 1,
    batch_size: Annotated[int, typer.Option(min=1, metavar="N", help="Samples in a step.")] = 32,
    checkpoint: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save progress here, and resume from it.")
    ] = None,
    checkpoint_every: Annotated[
        int, typer.Option(min=1, metavar="N", help="Steps between checkpoints.")
    ] = 100,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw the loss to a .png, .svg or .pdf.")
    ] = None,
    backend: BackendOption = "cpu",
    threads: ThreadsOption = None,
    seed: SeedOption = None,
    meanings: SignatureOption = None,
    as_json: JsonOption = False,
) -> None:
    """Fine-tune a model on data, and write it as an ordinary inference model."""
    from executor.data.plots import check_plot_path
    from executor.training import train
    from interchange.files import save

    if plot is not None:
        check_plot_path(plot)
    if checkpoint is not None and checkpoint.exists():
        note(f"Resuming from {checkpoint}")
    given: dict[str, Any] = {"momentum": momentum, "weight_decay": weight_decay}
    with progress("Training") as show:
        result = train(
            model,
            data,
            loss,
            of=of,
            wrt=wrt or None,
            optimizer=optimizer,
            lr=lr,
            straight_through=straight_through,
            epochs=epochs,
            batch_size=batch_size,
            seed=seed or 0,
            backend=backend,
            threads=threads,
            checkpoint=checkpoint,
            checkpoint_every=checkpoint_every,
            progress=lambda step, total, value: show(step, total, f"loss {value:.4g}"),
            **parse_signature(meanings),
            **{name: value for name, value in given.items() if value is not None},
        )
    save(result.model, output)
    if plot is not None:
        result.plot(plot)
    means = result.epoch_losses()
    if as_json:
        print_json({"file": str(output), "epoch_losses": means, "losses": result.losses})
        return
    stride = -(-len(means) // _MOST_ROWS)
    shown_epochs = sorted({*range(0, len(means), stride), len(means) - 1})
    print_table(
        ["Epoch", "Loss"], [(n + 1, means[n]) for n in shown_epochs], right=["Epoch", "Loss"]
    )
    note(f"Wrote {output}")
