"""Appends a loss, its backward pass and an optimiser to a model."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from interchange.arguments import typechecked
from interchange.autodiff.selection import Selection
from interchange.builder import op
from interchange.builder.expression import name_scope
from interchange.builder.leaves import input
from interchange.builder.lowering import lower
from interchange.builder.targets import OLDEST_OPSET
from interchange.builder.types import Type
from interchange.builder.value import Value
from interchange.errors import InputError
from interchange.files import ModelLike
from interchange.tensors import DType
from interchange.transforms.training.layout import StepLayout
from interchange.transforms.training.objective import Differentiated, Objective
from interchange.transforms.training.optimizers import Optimizer, make_optimizer

CLIP_EPSILON = 1e-6  # As in torch.nn.utils.clip_grad_norm_.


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
    clip: float | None = None,
    recompute: bool = False,
    **settings: Any,
) -> ir.Model:
    """One model that computes a loss and updates the weights.

    Each weight and each tensor of the optimiser's state is an input, and comes out as
    `<name>_next`. `initial_state` gives their first values, and `with_weights` writes trained
    weights back into `model`. The input `learning_rate` defaults to `lr`. The running statistics
    of a model in training mode count among the weights, and `eval_mode` ends that mode.

    Args:
        model: The inference model, which is not modified.
        loss: `cross_entropy`, `nll`, `binary_cross_entropy`, `mse`, `l1`, `huber`, `kl_div`,
            `ctc` or `next_token`, each of which compares `of` with a new input `target`; or a
            function from `of`, and perhaps `target`, to a scalar; or the name of a scalar of the
            model. By default, `of` is the loss.
        of: The prediction; by default the only float output.
        wrt: The weights to train; by default all that the loss depends on.
        optimizer: `sgd`, `momentum` or `adamw`.
        lr: The learning rate.
        straight_through: As for `grad`.
        clip: The greatest norm of all the gradients together.
        recompute: Saves memory by computing most activations again in the backward pass.
        settings: `momentum`, `weight_decay`, `betas` and `eps`, as in `torch.optim`.
    """
    rule = make_optimizer(optimizer, settings)
    check_rates(lr, clip)
    found = Objective(loss, of, wrt, straight_through, recompute).differentiated(model)
    return with_updates(found, rule, optimizer, lr, clip)


def check_rates(lr: float, clip: float | None) -> None:
    if not 0 < lr < np.inf:
        raise InputError(f"The learning rate must be finite and above 0, not {lr!r}.")
    if clip is not None and not 0 < clip < np.inf:
        raise InputError(f"clip must be finite and above 0, not {clip!r}.")


def with_updates(
    found: Differentiated, rule: Optimizer, scope: str, lr: float, clip: float | None
) -> ir.Model:
    lifted, pairs = found.lifted, found.gradients
    if clip is not None:
        with name_scope("clip"):
            squares = op.sum(*(g.float().square().sum() for _, g in pairs))
            factor = (clip / (squares.sqrt() + CLIP_EPSILON)).clamp(max=1)
            pairs = [(weight, g * factor.to(g.dtype)) for weight, g in pairs]
    default = np.array(lr, np.float32)
    learning_rate = lifted.add_input("learning_rate", Type(default.dtype, ()), default)
    counter = lifted.add_input("step", Type(np.dtype(np.int64), ()))
    with name_scope(scope):
        step = counter + 1
        scalars = {
            dtype: [op.cast(learning_rate, to=dtype), op.cast(step, to=dtype)]
            for dtype in dict.fromkeys(weight.dtype for weight, _ in pairs)
        }
    updates = [(counter, step), *found.statistics]
    for weight, g in pairs:
        slots = [lifted.add_input(f"{weight.name}_{slot}", weight.type) for slot in rule.slots]
        with name_scope(f"{scope}/{weight.name}"):
            after = rule.update(weight, g, *scalars[weight.dtype], *slots)
        updates += zip([weight, *slots], after, strict=True)
    state = {old.name or "": lifted.add_output(f"{old.name}_next", new) for old, new in updates}
    result = lifted.to_model()
    StepLayout(found.loss, found.names, state).store(result)
    return result


def update_model(rule: Optimizer, dtype: DType) -> ir.Model:
    """The update alone, for any stretch of one weight's elements. Its inputs are the weight, the
    gradient, a factor for that, the learning rate, the step and the slots."""
    weight, g = (input(name, dtype, ["size"]) for name in ("weight", "gradient"))
    scalars = [input(name, dtype, []) for name in ("factor", "learning_rate", "step")]
    slots = [input(name, dtype, ["size"]) for name in rule.slots]
    after = rule.update(weight, g * scalars[0], *scalars[1:], *slots)
    outputs = {f"next {at}": value.term for at, value in enumerate(after)}
    return lower(outputs, OLDEST_OPSET, [x.term for x in (weight, g, *scalars, *slots)])
