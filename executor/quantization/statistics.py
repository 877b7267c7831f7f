"""What the inputs of products and convolutions are like, on the guiding samples."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from executor.quantization.samples import Sample
from executor.validation.numerics.reference import Reference
from interchange.tensors import Array
from interchange.transforms.precision.rounding import Compensation

_WIDEST = 1536  # Features whose errors may offset each other. Their memory is the square of this.


class Inputs:
    """One tensor. With `features`, it is the input of products, whose last axis those lie on."""

    def __init__(self, features: int | None) -> None:
        self._features, self.rows = features, 0
        self.lows: list[Array] = []
        self.highs: list[Array] = []
        """For each run, by feature."""
        self.mean_square = 0.0
        count = -(-(features or 0) // _WIDEST)
        self._spans = np.array_split(np.arange(features or 0), count) if count else []
        self._moments = [np.zeros((len(span), len(span)), np.float32) for span in self._spans]

    def add(self, x: Array, is_real: Array | None) -> None:
        """Padding widens a range like any other value, but its errors do not count."""
        rows = x.reshape(-1, self._features or 1).astype(np.float32, copy=False)
        if not len(rows):
            return
        self.lows.append(rows.min(0))
        self.highs.append(rows.max(0))
        if is_real is not None and self._features and is_real.shape[-1] == 1:
            rows = rows[np.broadcast_to(is_real[..., 0], x.shape[:-1]).ravel()]
        self.rows += len(rows)
        self.mean_square += (
            float(np.vdot(rows, rows)) / rows.shape[1] - len(rows) * self.mean_square
        ) / self.rows
        for span, moments in zip(self._spans, self._moments, strict=True):
            own = rows[:, span[0] : span[-1] + 1]
            moments += own.T @ own

    def compensation(self) -> Compensation:
        """The fewer rows there were, the less their correlations are trusted. Call this once."""
        if not self._moments or not self.mean_square:
            plain = Compensation.none(self._features or 1)
            return Compensation([], plain.residual * self.mean_square)
        for moments in self._moments:
            moments /= self.rows
        damping = min(0.01 + 0.1 * len(self._spans[0]) / self.rows, 1)
        return Compensation.of(self._moments, damping)


def observe(
    model: ir.Model,
    samples: Sequence[Sample],
    wanted: Mapping[Any, Inputs],
    advance: Callable[[int, int], None],
) -> None:
    def watch(sample: Sample, node: ir.Node, inputs: Sequence[Any], outputs: list[Any]) -> None:
        # What no node computes, such as an input, is taken where its first reader gets it.
        pairs = zip(node.inputs, inputs, strict=False)
        given = [(v, x) for v, x in pairs if v and not v.producer() and v.consumers()[0] is node]
        for value, x in (*given, *zip(node.outputs, outputs, strict=False)):
            if value in wanted:
                wanted[value].add(x, sample.positions.of(value, x))

    reference = Reference(model)
    for number, sample in enumerate(samples):
        advance(number, len(samples))
        reference.native(sample.feeds, partial(watch, sample))
