"""A model with a loss, and the gradients of the weights that are trained."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import onnx_ir as ir

from interchange.autodiff import registry
from interchange.autodiff.recomputation import gradients_recomputing
from interchange.autodiff.selection import DifferentiableModel, Selection
from interchange.autodiff.values import gradients
from interchange.builder.expression import name_scope
from interchange.builder.types import Type
from interchange.builder.value import Value
from interchange.errors import GradientError, InputError, listing
from interchange.files import ModelLike, as_model
from interchange.tensors import Array
from interchange.transforms.training.losses import LOSSES, called
from interchange.transforms.training.modes import (
    eval_mode,
    prepare_for_training,
    statistics_updates,
)
from interchange.transforms.weights import read_weights


class Differentiated(NamedTuple):
    """The weights and running statistics are inputs of `lifted`, whose only output is `loss`."""

    lifted: DifferentiableModel
    loss: str
    gradients: list[tuple[Value, Value]]
    statistics: list[tuple[Value, Value]]
    """Each with its next value."""

    @property
    def names(self) -> list[str]:
        return [old.name or "" for old, _ in (*self.gradients, *self.statistics)]


@dataclass(frozen=True)
class Objective:
    """The fields are arguments of `training_step`."""

    loss: str | Callable[..., Value] | None
    of: str | None
    wrt: Selection
    straight_through: bool
    recompute: bool

    def differentiated(self, model: ModelLike) -> Differentiated:
        source = as_model(model)
        prepare_for_training(source)
        lifted = DifferentiableModel(source)
        cost = _loss(lifted, self.loss, self.of)[0]
        with registry.straight_through(self.straight_through):
            weights = lifted.select_wrt(self.wrt, [cost])
            slopes = (gradients_recomputing if self.recompute else gradients)(cost, weights)
        with name_scope("statistics"):
            statistics = statistics_updates([cost], weights)
        stored = [*weights, *(old for old, _ in statistics)]
        # Fails now, not after training, if one cannot be replaced.
        read_weights(source, [weight.name or "" for weight in stored])
        for weight in stored:
            lifted.turn_into_input(weight)
        lifted.outputs.clear()  # Other heads of the model then cost nothing.
        name = lifted.add_output(cost.name or "loss", cost)
        return Differentiated(lifted, name, list(zip(weights, slopes, strict=True)), statistics)

    def for_validation(self, model: ModelLike, weights: Sequence[str]) -> ir.Model:
        """In evaluation mode, it gives the loss and then the prediction, if that is another."""
        lifted = DifferentiableModel(eval_mode(model))
        results = _loss(lifted, self.loss, self.of)
        for name in filter(lifted.tensors.__contains__, weights):
            lifted.turn_into_input(lifted.tensors[name])
        lifted.outputs.clear()
        for value in {value.term: value for value in results}.values():
            lifted.add_output(value.name or "loss", value)
        return lifted.to_model()


def _loss(
    lifted: DifferentiableModel, loss: str | Callable[..., Value] | None, of: str | None
) -> tuple[Value, Value]:
    """The loss, and the prediction that it is of."""

    def make_target(of: Type, name: str = "target", default: Array | None = None) -> Value:
        return lifted.add_input(name, of, default)

    if isinstance(loss, str) and loss not in LOSSES:
        if loss not in lifted.tensors or of is not None:
            raise InputError(f"There is no loss {loss!r}. The choices are: {listing(LOSSES)}.")
        loss, of = None, loss
    (prediction,) = lifted.select_of(of)
    with name_scope("loss"):
        if isinstance(loss, str):
            cost = LOSSES[loss](prediction, make_target)
        else:
            cost = prediction if loss is None else called(loss, prediction, make_target)
    if not isinstance(cost, Value) or cost.type.shape != ():
        raise GradientError(
            f"A loss must be a scalar, but {cost!r} is not. Choose one with `loss` (--loss): "
            f"{listing(LOSSES)}."
        )
    return cost, prediction
