"""Runs a training step over a data set."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from executor.data.plots import new_figure, save_figure
from executor.data.reading import UnnamedValueError, read_bundle
from executor.ports import Port
from executor.session import Session
from executor.training.batches import Batches
from executor.training.checkpoints import Checkpoint, digest
from interchange.arguments import check_integers, typechecked
from interchange.autodiff.selection import Selection
from interchange.builder.value import Value
from interchange.errors import ExecutionError, InputError, listing
from interchange.files import ModelLike, as_model
from interchange.files.storage import PathLike, check_writable
from interchange.transforms.training import initial_state, training_step, with_weights
from interchange.transforms.training.layout import Layout

_REMEDY = "Lower the learning rate, or look for NaN in the data."


@dataclass(frozen=True)
class TrainingResult:
    model: ir.Model
    """The model that was given, with the trained weights."""
    losses: Sequence[float]
    """The loss of each batch, before its update."""
    steps_per_epoch: int

    def epoch_losses(self) -> list[float]:
        """The mean loss of the batches of each epoch."""
        size = self.steps_per_epoch
        epochs = (self.losses[start : start + size] for start in range(0, len(self.losses), size))
        return [sum(losses) / len(losses) for losses in epochs]

    def plot(self, path: PathLike) -> None:
        """Draws the loss curve to a .png, .svg or .pdf file. This needs the `plot` extra."""
        figure = new_figure(7, 3.5)
        axes = figure.add_subplot(xlabel="step", ylabel="loss")
        axes.plot(range(1, len(self.losses) + 1), self.losses, alpha=0.4, label="batch")
        means = self.epoch_losses()
        middles = [(epoch + 0.5) * self.steps_per_epoch + 0.5 for epoch in range(len(means))]
        axes.plot(middles, means, "o-", markersize=3, label="epoch mean")
        axes.legend(frameon=False)
        save_figure(figure, path)


@typechecked
def train(
    model: ModelLike,
    data: Mapping[str, Any] | PathLike,
    loss: str | Callable[[Value], Value] | None = None,
    *,
    of: str | None = None,
    wrt: Selection = None,
    optimizer: str = "adamw",
    lr: float = 1e-3,
    epochs: int = 1,
    batch_size: int = 32,
    seed: int = 0,
    backend: str = "cpu",
    threads: int | None = None,
    checkpoint: PathLike | None = None,
    checkpoint_every: int = 100,
    progress: Callable[[int, int, float], object] | None = None,
    **settings: Any,
) -> TrainingResult:
    """Fine-tunes a model. `loss`, `of`, `wrt` and the optimiser are as for `training_step`.

    Args:
        data: Arrays by name, or an .npz file of them: the model's inputs and the loss's `target`.
        epochs: How many times to go through the data, counting those in the checkpoint.
        seed: Fixes the order of the samples.
        checkpoint: A file that is written every `checkpoint_every` steps and whenever training
            ends. If it exists, training resumes from it and reaches the same result.
        progress: Called after each step with its number, the total, and its loss.
    """
    check_integers(1, epochs=epochs, batch_size=batch_size, checkpoint_every=checkpoint_every)
    check_integers(0, seed=seed)
    model = as_model(model)
    step = training_step(model, loss, of=of, wrt=wrt, optimizer=optimizer, lr=lr, **settings)
    layout = Layout.of(step)
    session = Session(step, backend, threads=threads)
    ports = [port for port in session.inputs if port.name not in layout.state]
    batches = Batches(_read_data(data, ports), ports, batch_size, seed)

    first = initial_state(step, model)
    current = Checkpoint({}, first, [], 0)
    if checkpoint is not None:
        check_writable(checkpoint)
        current.run = {
            "weights": digest((name, first[name]) for name in layout.weights),
            "data": digest(batches.arrays.items()),
            "loss": [getattr(loss, "__name__", loss), of],
            "optimizer": optimizer,
            "lr": lr,
            "batch_size": batch_size,
            "seed": seed,
            **settings,
        }
        if Path(checkpoint).exists():
            current.restore(checkpoint)
    total = epochs * batches.per_epoch
    if current.steps > total:
        raise InputError(f"The checkpoint is past {epochs} epochs already. Ask for more.")

    try:
        for number in range(current.steps + 1, total + 1):
            current = _advanced(current, session.run(batches[number - 1] | current.state), layout)
            if checkpoint is not None and number % checkpoint_every == 0 and number < total:
                current.save(checkpoint)
            if progress is not None:
                progress(number, total, current.losses[-1])
    finally:
        if checkpoint is not None and current.steps:
            current.save(checkpoint)
    weights = {name: current.state[name] for name in layout.weights}
    if broken := [n for n, w in weights.items() if (np.isfinite(first[n]) & ~np.isfinite(w)).any()]:
        raise ExecutionError(f"The last step left NaN or infinity in {listing(broken)}. {_REMEDY}")
    trained = with_weights(model, weights)
    return TrainingResult(trained, current.losses, batches.per_epoch)


def _read_data(data: Mapping[str, Any] | PathLike, ports: Sequence[Port]) -> Mapping[str, Any]:
    if isinstance(data, Mapping):
        return data
    needed = listing(port.name for port in ports if port.is_required)
    try:
        return read_bundle(data, ports)
    except UnnamedValueError:
        raise InputError(
            f"Training needs {needed}, but {data} holds one array without a name. Save them all "
            "in one .npz file, under those names."
        ) from None


def _advanced(current: Checkpoint, results: Mapping[str, Any], layout: Layout) -> Checkpoint:
    """The checkpoint after a step: a new one, so that an interruption never leaves half a step."""
    loss = float(results[layout.loss])
    if not math.isfinite(loss):
        raise ExecutionError(f"The loss is {loss} at step {current.steps + 1}. {_REMEDY}")
    state = {name: results[output] for name, output in layout.state.items()}
    losses = current.losses
    losses.append(loss)
    return Checkpoint(current.run, state, losses, len(losses))
