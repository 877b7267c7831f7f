"""Appends a loss, its backward pass and an optimiser to a model."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from interchange.arguments import typechecked
from interchange.autodiff import registry
from interchange.autodiff.selection import DifferentiableModel, Selection
from interchange.autodiff.values import gradients
from interchange.builder import op
from interchange.builder.expression import name_scope
from interchange.builder.types import Type
from interchange.builder.value import Value
from interchange.errors import GradientError, InputError, listing
from interchange.files import ModelLike, as_model
from interchange.transforms.training.layout import StepLayout
from interchange.transforms.training.losses import LOSSES, called
from interchange.transforms.training.modes import prepare_for_training, statistics_updates
from interchange.transforms.training.optimizers import make_optimizer
from interchange.transforms.weights import read_weights


@typechecked
def training_step(
    model: ModelLike,
    loss: str | Callable[..., Value] | None = None,
    *,
    of: str | None = None,
    wrt: Selection = None,
    optimizer: str = "adamw",
    lr: float = 1e-3,
    straight_through: bool = False,
    **settings: Any,
) -> ir.Model:
    """One model that computes a loss and updates the weights.

    Each weight and each tensor of the optimiser's state is an input, and comes out as
    `<name>_next`. `initial_state` gives their first values, and `with_weights` writes trained
    weights back into `model`. The input `learning_rate` defaults to `lr`. The running statistics
    of a model in training mode count among the weights, and `eval_mode` ends that mode.

    Args:
        model: The inference model, which is not modified.
        loss: `cross_entropy`, `nll`, `binary_cross_entropy`, `mse`, `l1`, `huber`, `kl_div` or
            `ctc`, each of which compares `of` with a new input `target`; or a function from `of`,
            and perhaps `target`, to a scalar; or the name of a scalar of the model. By default,
            `of` is the loss.
        of: The prediction; by default the only float output.
        wrt: The weights to train; by default all that the loss depends on.
        optimizer: `sgd`, `momentum` or `adamw`.
        lr: The learning rate.
        straight_through: As for `grad`.
        settings: `momentum`, `weight_decay`, `betas` and `eps`, as in `torch.optim`.
    """
    rule = make_optimizer(optimizer, settings)
    if not 0 < lr < np.inf:
        raise InputError(f"The learning rate must be finite and above 0, not {lr!r}.")
    source = as_model(model)
    prepare_for_training(source)
    lifted = DifferentiableModel(source)
    cost = _loss(lifted, loss, of)
    with registry.straight_through(straight_through):
        weights = lifted.select_wrt(wrt, [cost])
        slopes = gradients(cost, weights)
    with name_scope("statistics"):
        statistics = statistics_updates(cost, weights)
    stored = [*weights, *(old for old, _ in statistics)]
    names = [weight.name or "" for weight in stored]
    read_weights(lifted.source, names)  # Fails now, not after training, if one cannot be replaced.
    for weight in stored:
        lifted.turn_into_input(weight)

    default = np.array(lr, np.float32)
    learning_rate = lifted.add_input("learning_rate", Type(default.dtype, ()), default)
    counter = lifted.add_input("step", Type(np.dtype(np.int64), ()))
    with name_scope(optimizer):
        step = counter + 1
        scalars = {
            dtype: [op.cast(learning_rate, to=dtype), op.cast(step, to=dtype)]
            for dtype in dict.fromkeys(weight.dtype for weight in weights)
        }
    updates = [(counter, step), *statistics]
    for weight, g in zip(weights, slopes, strict=True):
        slots = [lifted.add_input(f"{weight.name}_{slot}", weight.type) for slot in rule.slots]
        with name_scope(f"{optimizer}/{weight.name}"):
            after = rule.update(weight, g, *scalars[weight.dtype], *slots)
        updates += zip([weight, *slots], after, strict=True)

    # The step keeps only what training needs, so that other heads of the model cost nothing.
    lifted.outputs.clear()
    loss_name = lifted.add_output(cost.name or "loss", cost)
    state = {old.name or "": lifted.add_output(f"{old.name}_next", new) for old, new in updates}
    result = lifted.to_model()
    StepLayout(loss_name, names, state).store(result)
    return result


def _loss(
    lifted: DifferentiableModel, loss: str | Callable[..., Value] | None, of: str | None
) -> Value:
    if isinstance(loss, str) and loss not in LOSSES:
        if loss not in lifted.tensors or of is not None:
            raise InputError(f"There is no loss {loss!r}. The choices are: {listing(LOSSES)}.")
        loss, of = None, loss
    (prediction,) = lifted.select_of(of)
    with name_scope("loss"):
        make_target = partial(lifted.add_input, "target")
        if isinstance(loss, str):
            cost = LOSSES[loss](prediction, make_target)
        else:
            cost = prediction if loss is None else called(loss, prediction, make_target)
    if not isinstance(cost, Value) or cost.type.shape != ():
        raise GradientError(
            f"A loss must be a scalar, but {cost!r} is not. Choose one with `loss` (--loss): "
            f"{listing(LOSSES)}."
        )
    return cost
