"""What training arrives at."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from executor.data.plots import new_figure, save_figure
from executor.pipelines.folder import Folder
from executor.pipelines.folder_writing import write_folder
from interchange.builder.adapted import Adapters
from interchange.files import save
from interchange.files.storage import PathLike
from interchange.transforms.adapters import merge_lora


@dataclass(frozen=True)
class TrainingResult:
    model: ir.Model
    """The model that was given, with the trained weights, and in evaluation mode."""
    losses: Sequence[float]
    """The loss of each step, before its update."""
    steps_per_epoch: int
    validation: Sequence[Mapping[str, float]] = ()
    """The loss and the metrics on the validation data, after each epoch."""
    best_epoch: int | None = None
    """With validation, the epoch whose weights the model has. It counts from 1."""
    labels: Sequence[str] = ()
    """The names of the classes, where text data gave them."""
    folder: Folder | None = field(default=None, repr=False)
    """The exported folder that was given. `model` is then its decoder, or its only model."""
    parts: Mapping[str, ir.Model] = field(default_factory=dict, repr=False)
    """For a folder, the files that have changed."""

    def save(self, path: PathLike, *, merge: bool = False) -> None:
        """Writes the model, or a copy of its folder. With `merge`, adapters are folded in."""

        def finish(model: ir.Model) -> ir.Model:
            # A decoder's file for later steps may lack all the layers that have adapters.
            is_merged = merge and (model is self.model or Adapters.of(model))
            return merge_lora(model) if is_merged else model

        if self.folder is None:
            save(finish(self.model), path)
        else:
            write_folder(self.folder, {name: finish(own) for name, own in self.parts.items()}, path)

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
        if self.validation:
            ends = [(n + 1) * self.steps_per_epoch for n in range(len(self.validation))]
            losses = [metrics["loss"] for metrics in self.validation]
            axes.plot(ends, losses, "s--", markersize=3, label="validation")
        axes.legend(frameon=False)
        save_figure(figure, path)
