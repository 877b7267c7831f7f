"""`onnxloom train`."""

import re
from collections.abc import Mapping, Sequence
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
    VariantOption,
    option,
    parse_signature,
)
from executor.cli.printing import note, print_json, print_table
from executor.terminal import progress
from interchange.errors import InputError

_MOST_ROWS = 10


def command(
    model: ModelArgument,
    data: Annotated[
        Path, option("--data -i", "FILE", "An .npz of the inputs and `target`, or .jsonl samples.")
    ],
    output: ModelOrFolderOption,
    loss: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="cross_entropy, nll, binary_cross_entropy, mse, l1, huber, kl_div, ctc, "
            "next_token, or a scalar of the model.",
        ),
    ] = None,
    of: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The prediction. Default: the only float output."),
    ] = None,
    wrt: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="A weight to train, or a glob. Repeatable. Default: all."
        ),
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
    batch_size: Annotated[int, typer.Option(min=1, metavar="N", help="Samples in a batch.")] = 32,
    accumulate: Annotated[int, option("--accumulate", "N", "Batches in a step.", 1)] = 1,
    clip: Annotated[float | None, option("--clip", "NORM", "Limit the gradient's norm.")] = None,
    schedule: Annotated[
        str, option("--schedule", "NAME", "The learning rate: constant, linear or cosine.")
    ] = "constant",
    warmup: Annotated[float, option("--warmup", "N", "Steps, or below 1 their share.")] = 0,
    recompute: Annotated[
        bool, typer.Option("--recompute", help="Save memory by computing activations again.")
    ] = False,
    validation: Annotated[
        str | None,
        option("--validation", "FILE", "More data, or a share such as 0.1. Keeps the best epoch."),
    ] = None,
    patience: Annotated[
        int | None, option("--patience", "N", "Stop after N epochs that are no better.", 1)
    ] = None,
    lora: Annotated[int | None, option("--lora", "RANK", "Train LoRA adapters alone.", 1)] = None,
    alpha: Annotated[float | None, option("--lora-alpha", "X", "Default: the rank.")] = None,
    targets: Annotated[
        list[str] | None, option("--lora-target", "GLOB", "A layer to adapt. Repeatable.")
    ] = None,
    merge: Annotated[bool, typer.Option("--merge", help="Fold adapters into the weights.")] = False,
    adapter: Annotated[
        Path | None,
        option("--save-adapter", "PATH", "Also write them: a PEFT folder, or an .onnx_adapter."),
    ] = None,
    head: Annotated[
        int | None, option("--head", "N", "Add an output layer of N classes; 0 counts labels.", 0)
    ] = None,
    pooling: Annotated[str, option("--pooling", "HOW", "For it: mean, first or none.")] = "mean",
    tokenizer: Annotated[
        str | None, option("--tokenizer", "PATH", "A tokenizer.json, a folder or a repository.")
    ] = None,
    max_tokens: Annotated[int | None, option("--max-tokens", "N", "Cut longer texts.", 2)] = None,
    variant: VariantOption = None,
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
    """Fine-tune a model or an exported folder, and write it for inference."""
    from executor.data.plots import check_plot_path
    from executor.pipelines.folder import is_folder
    from executor.training import save_adapter, train
    from executor.training.adapter_files import FOR_ONNXRUNTIME
    from interchange.files.storage import check_new_folder, check_writable

    (check_new_folder if is_folder(model) else check_writable)(output)
    is_swappable = adapter is not None and adapter.suffix == FOR_ONNXRUNTIME
    if (merge or adapter) and lora is None:
        raise InputError("--merge and --save-adapter are for the adapters of --lora RANK.")
    if is_swappable and (merge or head is not None):
        raise InputError(f"An {FOR_ONNXRUNTIME} fits neither a merged model nor a new head.")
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
            validation=_share_or_path(validation),
            patience=patience,
            schedule=schedule,
            warmup=warmup,
            clip=clip,
            accumulate=accumulate,
            recompute=recompute,
            lora=lora,
            lora_alpha=alpha,
            lora_targets=targets or None,
            swappable=is_swappable,
            head=head or head == 0,
            pooling=pooling,
            tokenizer=tokenizer,
            max_tokens=max_tokens,
            variant=variant,
            **parse_signature(meanings),
            **{name: value for name, value in given.items() if value is not None},
        )
    result.save(output, merge=merge)
    if adapter is not None:
        save_adapter(result.model, adapter)
    if plot is not None:
        result.plot(plot)
    means = result.epoch_losses()
    if as_json:
        found = {"file": str(output), "epoch_losses": means, "losses": result.losses}
        best = {"validation": result.validation, "best_epoch": result.best_epoch}
        print_json(found | (best if result.validation else {}))
        return
    _print_epochs(means, result.validation, result.best_epoch)
    note(f"Wrote {output}" + (f", as of epoch {result.best_epoch}" if result.best_epoch else ""))


def _share_or_path(text: str | None) -> float | str | None:
    return float(text) if text and re.fullmatch(r"\d*\.?\d+", text) else text


def _print_epochs(
    means: Sequence[float], validation: Sequence[Mapping[str, float]], best: int | None
) -> None:
    stride = -(-len(means) // _MOST_ROWS)
    shown = sorted({*range(0, len(means), stride), len(means) - 1, (best or 1) - 1})
    titles = ["Epoch", "Loss", *(f"Validation {name}" for name in next(iter(validation), ()))]
    rows = [(n + 1, means[n], *(validation[n].values() if validation else ())) for n in shown]
    print_table(titles, rows, right=titles)
