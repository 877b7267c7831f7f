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
from executor.interruption import Interruption
from executor.ports import Port
from executor.session import Session
from executor.stepping import Stepper
from executor.training.batches import Batches
from executor.training.checkpoints import Checkpoint, digest
from interchange.arguments import check_integers, typechecked
from interchange.autodiff.selection import Selection
from interchange.builder.value import Value
from interchange.errors import ExecutionError, InputError, listing
from interchange.files import ModelLike, as_model
from interchange.files.fingerprint import fingerprint
from interchange.files.storage import PathLike, check_writable
from interchange.graph.queries import all_nodes, is_random
from interchange.tensors import Array
from interchange.transforms.training import eval_mode, initial_state, training_step, with_weights
from interchange.transforms.training.layout import StepLayout

_REMEDY = "Lower the learning rate, or look for NaN in the data."
# A few roundings of a 16-bit loss, and far more than backends differ by in a wider one.
_SAME_LOSS = {2: 2e-2, 4: 1e-3, 8: 1e-3}


@dataclass(frozen=True)
class TrainingResult:
    model: ir.Model
    """The model that was given, with the trained weights, and in evaluation mode."""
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
    loss: str | Callable[..., Value] | None = None,
    *,
    of: str | None = None,
    wrt: Selection = None,
    optimizer: str = "adamw",
    lr: float = 1e-3,
    straight_through: bool = False,
    epochs: int = 1,
    batch_size: int = 32,
    seed: int = 0,
    backend: str = "cpu",
    threads: int | None = None,
    checkpoint: PathLike | None = None,
    checkpoint_every: int = 100,
    progress: Callable[[int, int, float], object] | None = None,
    signature: Mapping[str, Any] | None = None,
    **settings: Any,
) -> TrainingResult:
    """Fine-tunes a model. The arguments that `training_step` has too mean the same here.

    Args:
        data: Arrays by name, or an .npz file of them: the model's inputs and the loss's `target`.
        epochs: How many times to go through the data, counting those in the checkpoint.
        seed: Fixes the order of the samples.
        checkpoint: A file that is written every `checkpoint_every` steps and whenever training
            ends, by Ctrl-C or SIGTERM too. If it exists, training resumes from it and reaches the
            same result.
        progress: Called after each step with its number, the total, and its loss.
        signature: What some inputs mean, as for `interchange.signature`. Samples lie along each
            input's batch axis.
    """
    check_integers(1, epochs=epochs, batch_size=batch_size, checkpoint_every=checkpoint_every)
    check_integers(0, seed=seed)
    model = as_model(model)
    if straight_through:  # Checkpoints record the settings, and older ones lack this one.
        settings["straight_through"] = True
    step = training_step(model, loss, of=of, wrt=wrt, optimizer=optimizer, lr=lr, **settings)
    layout = StepLayout.of(step)
    session = Session(step, backend, threads=threads, signature=signature)
    ports = [port for port in session.inputs if port.name not in layout.state]
    batches = Batches(_read_data(data, ports), ports, session.signature, batch_size, seed)

    stepper = Stepper(session, layout.state, [layout.loss])

    first = initial_state(step, model)
    batches.check_axes(lambda feeds: stepper(first, feeds)[0][layout.loss])
    start, run = Checkpoint({}, first, []), {}
    if checkpoint is not None:
        check_writable(checkpoint)
        run = {
            "model": fingerprint(model),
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
            start = Checkpoint(run, first, []).restored(checkpoint)
            # Neither an old file nor the name of a function says all that the loss depends on.
            is_vague = "model" not in start.run or callable(loss)
            if is_vague and start.losses and not any(map(is_random, all_nodes(step))):
                _check_first_loss(stepper(first, batches[0])[0][layout.loss], start, checkpoint)
    total, losses = epochs * batches.per_epoch, start.losses
    if len(losses) > total:
        raise InputError(f"The checkpoint is past {epochs} epochs already. Ask for more.")
    reached = len(losses), start.state  # One value, so that no signal finds half a step.

    def save() -> None:
        steps, state = reached
        if checkpoint is not None and steps:
            Checkpoint(run, stepper.on_host(state, copy=False), losses[:steps]).save(checkpoint)

    def run_steps() -> None:
        nonlocal reached
        for number in range(len(losses) + 1, total + 1):
            results, state = stepper(reached[1], batches[number - 1])
            if not math.isfinite(value := float(results[layout.loss])):
                raise ExecutionError(f"The loss is {value} at step {number}. {_REMEDY}")
            losses.append(value)
            reached = number, state
            if number % checkpoint_every == 0 and number < total:
                save()
            if progress is not None:
                progress(number, total, value)

    with Interruption(rescue=save) as interruption:
        try:
            interruption.attempt(run_steps)
        finally:
            save()
    weights = stepper.on_host({name: reached[1][name] for name in layout.weights}, copy=False)
    if broken := [n for n, w in weights.items() if (np.isfinite(first[n]) & ~np.isfinite(w)).any()]:
        raise ExecutionError(f"The last step left NaN or infinity in {listing(broken)}. {_REMEDY}")
    trained = eval_mode(with_weights(model, weights))
    return TrainingResult(trained, losses, batches.per_epoch)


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


def _check_first_loss(loss: Array, saved: Checkpoint, path: PathLike) -> None:
    if not math.isclose(loss, saved.losses[0], rel_tol=_SAME_LOSS[loss.itemsize]):
        raise InputError(
            f"{path} belongs to a run with another model or loss: its first step had a loss of "
            f"{saved.losses[0]:.6g}, not {float(loss):.6g}. Use the same, or choose another "
            "checkpoint file."
        )
