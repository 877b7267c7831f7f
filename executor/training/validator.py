"""Measures the weights on data that training does not see."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from executor.session import Session
from executor.training.sources import Source
from interchange.errors import InputError
from interchange.tensors import Array
from interchange.transforms.training.losses import IGNORED_CLASS

Metrics: TypeAlias = Mapping[str, Callable[[Array, Any], float]]
_OF_CLASSES = ("cross_entropy", "nll", "next_token")
_OF_ELEMENTS = ("mse", "l1", "huber", "binary_cross_entropy")


class Validator:
    """`session` gives the loss and then the prediction, for weights that it is fed."""

    def __init__(self, session: Session, source: Source, loss: object, metrics: Metrics) -> None:
        self._session, self._source, self._loss, self._metrics = session, source, loss, metrics

    def __call__(self, weights: Mapping[str, Array]) -> dict[str, float]:
        """Each figure is a mean over the targets, so it does not depend on the batches."""
        fed = {
            port.name: weights[port.name] for port in self._session.inputs if port.name in weights
        }
        totals, count = defaultdict[str, float](float), 0
        for batch in self._source.epoch(0):
            results = list(self._session.run({**fed, **batch}).values())
            target = np.asarray(batch["target"]) if "target" in batch else None
            figures = dict(self._figures(results[-1], target))
            size = int(figures.pop("", len(np.atleast_1d(results[-1]))))
            for name, value in {"loss": float(results[0]), **figures}.items():
                totals[name] += size * value
            count += size
        if not count:
            raise InputError("The validation data holds no targets.")
        means = {name: total / count for name, total in totals.items()}
        if self._loss == "next_token":
            means["perplexity"] = math.exp(min(means["loss"], 700))
        return means

    def _figures(self, prediction: Array, target: Any) -> Iterator[tuple[str, float]]:
        """The one without a name is how many targets there are."""
        if self._loss in _OF_CLASSES:
            chosen, wanted = prediction.argmax(-1), target
            if self._loss == "next_token":
                chosen, wanted = chosen[:, :-1], wanted[:, 1:]
            hits = (chosen == wanted)[wanted != IGNORED_CLASS]
            yield from [("", hits.size), ("accuracy", hits.sum().item() / max(hits.size, 1))]
        elif self._loss in _OF_ELEMENTS:
            yield "", prediction.size
        if self._loss == "binary_cross_entropy":
            yield "accuracy", float(np.mean((prediction > 0) == (target > 0.5)))
        for name, metric in self._metrics.items():
            yield name, float(metric(prediction, target))
