"""Runs the steps, epoch by epoch, with validation and checkpoints."""

import math
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice

import numpy as np

from executor.interruption import Interruption
from executor.training.checkpoints import Checkpoint
from executor.training.schedules import Schedule
from executor.training.sources import Source
from executor.training.steps import Batch, Proposal, Steps
from executor.training.validator import Validator
from interchange.errors import ExecutionError, InputError
from interchange.files.storage import PathLike


def remedy(steps: Steps) -> str:
    """For a loss or weights that are no longer finite."""
    if any(x.dtype == np.float16 for x in steps.on_host(steps.weights).values()):
        return (
            "AdamW's squares and small steps vanish in float16. Train adapters, which are float32 "
            "(--lora), or lower the learning rate of sgd."
        )
    return "Lower the learning rate, or look for NaN in the data."


@dataclass
class Loop:
    steps: Steps
    source: Source
    schedule: Schedule
    epochs: int
    accumulate: int
    validator: Validator | None
    patience: int | None
    path: PathLike | None
    every: int
    """The steps between checkpoints."""
    progress: Callable[[int, int, float], object] | None
    reached: Checkpoint
    """All that has been done, but for the state, which `steps` has."""
    # A rescue saves from another thread, and must not find half a step.
    _changing: threading.RLock = field(default_factory=threading.RLock)

    @property
    def per_epoch(self) -> int:
        """The steps of an epoch, or 0 for a stream."""
        return -(-(self.source.per_epoch or 0) // self.accumulate)

    @property
    def best_epoch(self) -> int | None:
        losses = [metrics["loss"] for metrics in self.reached.validation]
        ranked = [math.inf if math.isnan(loss) else loss for loss in losses]
        return ranked.index(min(ranked)) + 1 if ranked else None

    def run(self) -> None:
        if len(self.reached.losses) > self.epochs * self.per_epoch > 0:
            raise InputError(f"The checkpoint is past {self.epochs} epochs already. Ask for more.")
        with Interruption(rescue=self._save) as interruption:
            try:
                for epoch in range(self.epochs):
                    if interruption.pending or self._has_stalled():
                        break
                    self._run_epoch(epoch, interruption)
            finally:
                self._save()

    def _has_stalled(self) -> bool:
        since = len(self.reached.validation) - (self.best_epoch or 0)
        return self.patience is not None and since >= self.patience

    def _run_epoch(self, epoch: int, interruption: Interruption) -> None:
        losses, total = self.reached.losses, self.epochs * self.per_epoch
        for proposal in interruption.until_signal(self._proposals(epoch)):
            if not math.isfinite(proposal.loss):
                number, hint = len(losses) + 1, remedy(self.steps)
                raise ExecutionError(f"The loss is {proposal.loss} at step {number}. {hint}")
            with self._changing:
                proposal.apply()
                losses.append(proposal.loss)
            if len(losses) % self.every == 0 and len(losses) != total:
                self._save()
            if self.progress is not None:
                interruption.attempt(partial(self.progress, len(losses), total, proposal.loss))
        if self.validator and len(self.reached.validation) == epoch:
            weights = self.steps.on_host(self.steps.weights)
            if metrics := interruption.attempt(partial(self.validator, weights)):
                with self._changing:
                    self.reached.validation.append(metrics)
                    if self.best_epoch == epoch + 1:
                        self.reached.best.update((name, x.copy()) for name, x in weights.items())

    def _proposals(self, epoch: int) -> Iterator[Proposal]:
        losses, total = self.reached.losses, self.epochs * self.per_epoch
        done = len(losses) - epoch * self.per_epoch
        if done >= self.per_epoch > 0:
            return
        batches = islice(self.source.epoch(epoch), done * self.accumulate, None)
        group: list[Batch]
        while group := list(islice(batches, self.accumulate)):
            yield self.steps.propose(group, self.schedule.rate(len(losses), total))
        if not losses:
            raise InputError("The data holds no samples.")
        if self.per_epoch and len(losses) != (epoch + 1) * self.per_epoch:
            raise InputError(
                f"Epoch {epoch + 1} did not have the {self.source.per_epoch} batches that the data "
                "announced. Give a list, or an iterable that gives as many each time."
            )

    def _save(self) -> None:
        with self._changing:
            if self.path is not None and self.reached.losses:
                state = self.steps.on_host(list(self.steps.state))
                replace(self.reached, state=state).save(self.path)
