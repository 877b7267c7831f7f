"""One step of the optimiser: first computed, which a signal may break off, and then applied."""

import gc
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple, Protocol

import numpy as np
import onnx_ir as ir

from executor.ports import Port
from executor.session import Session
from executor.stepping import Stepper
from interchange.graph.naming import Names
from interchange.tensors import Array
from interchange.transforms.training import initial_state
from interchange.transforms.training.layout import StepLayout
from interchange.transforms.training.objective import Differentiated, Objective
from interchange.transforms.training.optimizers import Optimizer
from interchange.transforms.training.step import CLIP_EPSILON, update_model
from interchange.transforms.weights import read_weights

Batch = Mapping[str, Any]
_BLOCK = 2**15  # Elements that are updated together, so that the temporaries stay in the cache.


class Proposal(NamedTuple):
    loss: float
    apply: Callable[[], None]


class Steps(Protocol):
    session: Session
    ports: list[Port]
    """The inputs that data must fill."""
    weights: list[str]
    state: dict[str, Any]

    def loss(self, batch: Batch) -> Array: ...
    def propose(self, batches: Sequence[Batch], lr: float) -> Proposal: ...
    def on_host(self, names: Sequence[str]) -> dict[str, Array]: ...


class WholeSteps:
    """Runs the model of `training_step`, whose state stays on an accelerator."""

    def __init__(self, session: Session, model: ir.Model) -> None:
        self.session, self._layout = session, StepLayout.of(session.model)
        self._stepper = Stepper(session, self._layout.state, [self._layout.loss])
        self.ports = [port for port in session.inputs if port.name not in self._layout.state]
        self._rate = self.ports.pop().name
        self.weights = self._layout.weights
        self.state: dict[str, Any] = initial_state(session.model, model)

    def loss(self, batch: Batch) -> Array:
        return np.asarray(self._stepper(self.state, batch)[0][self._layout.loss])

    def propose(self, batches: Sequence[Batch], lr: float) -> Proposal:
        (batch,) = batches
        results, state = self._stepper(self.state, {**batch, self._rate: np.float32(lr)})
        return Proposal(float(results[self._layout.loss]), partial(self.state.update, state))

    def on_host(self, names: Sequence[str]) -> dict[str, Array]:
        return self._stepper.on_host({name: self.state[name] for name in names}, copy=False)


class InPlaceSteps:
    """The backend gives the gradients, and the same update rule then overwrites the state.

    One model for both would hold the state twice, and pass over it a dozen times.
    """

    def __init__(
        self,
        objective: Objective,
        model: ir.Model,
        rule: Optimizer,
        clip: float | None,
        open_session: Callable[[ir.Model], Session],
    ) -> None:
        self._clip = clip
        step, names = self._gradient_model(objective.differentiated(model))
        gc.collect()  # The expressions are a large cycle, and the runtime can use their memory.
        self.session = open_session(step)
        del step
        gc.collect()  # So are the copies that opening has made.
        # In any other order, the flat view that is updated would be a copy.
        stored = read_weights(model, self.weights).items()
        self.state: dict[str, Any] = {name: np.asarray(x, order="C") for name, x in stored}
        self.ports = [port for port in self.session.inputs if port.name not in self.state]
        self._counter = names.unique("step")
        self._slots = {w: [names.unique(f"{w}_{s}") for s in rule.slots] for w in self._gradients}
        self.state[self._counter] = np.zeros((), np.int64)
        for weight, slots in self._slots.items():
            like = self.state[weight]
            self.state |= {slot: np.zeros(like.shape, like.dtype) for slot in slots}
        self._update = cache(lambda dtype: Session(update_model(rule, dtype), "reference"))

    def _gradient_model(self, found: Differentiated) -> tuple[ir.Model, Names]:
        """It also gives the names that are taken, so that state is called as in a whole step."""
        lifted, self._loss, self.weights = found.lifted, found.loss, found.names
        self._gradients, self._statistics = (
            {x.name or "": lifted.add_output(f"{x.name}_{suffix}", y) for x, y in pairs}
            for suffix, pairs in (("grad", found.gradients), ("next", found.statistics))
        )
        return lifted.to_model(), Names([*lifted.tensors, *lifted.inner_names])

    def loss(self, batch: Batch) -> Array:
        return np.asarray(self.session.run({**self.on_host(self.weights), **batch})[self._loss])

    def propose(self, batches: Sequence[Batch], lr: float) -> Proposal:
        """The loss and the gradient are the means over the batches."""
        weights, losses, sums = self.on_host(self.weights), [], dict[str, Array]()
        for batch in batches:
            found = self.session.run({**weights, **batch})
            losses.append(float(found[self._loss]))
            weights |= {name: found[output] for name, output in self._statistics.items()}
            for name, output in self._gradients.items():
                sums[name] = sums[name] + found[output] if name in sums else found[output]
            del found
        factor = 1 / len(batches)
        if self._clip is not None:
            wide = (g.astype(np.promote_types(g.dtype, "f"), copy=False) for g in sums.values())
            norm = factor * math.sqrt(sum(float(np.vdot(g, g)) for g in wide))
            factor *= min(self._clip / (norm + CLIP_EPSILON), 1)
        apply = partial(self._apply, weights, sums, [factor, np.float32(lr)])
        return Proposal(sum(losses) / len(losses), apply)

    def _apply(self, weights: Batch, gradients: dict[str, Array], scalars: list[Any]) -> None:
        self.state |= {**weights, self._counter: np.asarray(self.state[self._counter] + 1)}
        for name, slots in self._slots.items():
            weight, *rest = targets = [self.state[n].reshape(-1) for n in (name, *slots)]
            update, g = self._update(weight.dtype), gradients.pop(name).reshape(-1)
            numbers = [np.asarray(x, weight.dtype) for x in (*scalars, self.state[self._counter])]
            inputs, outputs = ([p.name for p in side] for side in (update.inputs, update.outputs))
            for block in (slice(at, at + _BLOCK) for at in range(0, weight.size, _BLOCK)):
                values = weight[block], g[block], *numbers, *(slot[block] for slot in rest)
                results = update.runtime.run(dict(zip(inputs, values, strict=True)), (*outputs,))
                for target, result in zip(targets, results, strict=True):
                    target[block] = result

    def on_host(self, names: Sequence[str]) -> dict[str, Array]:
        return {name: self.state[name] for name in names}
