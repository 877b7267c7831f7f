"""Changes feeds so that a tensor inside the graph takes the values that are wanted of it."""

from collections.abc import Callable, Collection
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from executor.validation.graphs.prepared import PreparedModel
from executor.validation.numerics.reference import Feeds, Reference
from executor.validation.numerics.tolerance import is_float
from interchange.autodiff.models import grad
from interchange.files.arrays import widened
from interchange.graph.extraction import ancestors, extract
from interchange.graph.flow import downstream, upstream
from interchange.operators import traits
from interchange.tensors import Array

Confine: TypeAlias = Callable[[str, Array], Array]
"""Gives numbers an input's type, and keeps them to what is valid for it."""

_PROBES = (0.25, 100)  # Few functions give the same at both, and every type holds them.
_MOST_STEPS = 16


def _tensor(reference: Reference, value: ir.Value, feeds: Feeds) -> Array:
    name = value.name or ""
    tensor: Array = reference.native(feeds, outputs=[name])[name]
    return tensor


class Elementwise:
    """A tensor whose elements each follow from one element of an input, found by probing."""

    def __init__(
        self, prepared: PreparedModel, feeds: Feeds, value: ir.Value, names: Collection[str]
    ) -> None:
        self._run, self._feeds = partial(_tensor, prepared.reference, value), feeds
        self.sources: dict[str, Array] = {}
        """For each input, the element that each element of the tensor comes from, or -1."""
        graph, before = prepared.model.graph, upstream([value])
        is_free: Any = True
        for source in (v for v in graph.inputs if v.name in names and v in before):
            between = (traits(v.producer()) for v in downstream(graph, [source]) & before)
            if not any(t.accumulates or t.reduces or t.control_flow or t.compares for t in between):
                found = self._trace(source.name or "")
                self.sources[source.name or ""] = np.where(is_free, found, -1)
                is_free = is_free & (found < 0)
        self.sources = {name: x for name, x in self.sources.items() if (x >= 0).any()}

    @cached_property
    def tame(self) -> Array:
        return self._run(self._feeds)

    def _flat(self, name: str, numbers: Array) -> Array:
        like = self._feeds[name]
        result = self._run({**self._feeds, name: numbers.reshape(like.shape).astype(like.dtype)})
        if result.shape != self.tame.shape:
            return np.full(self.tame.size, np.nan)
        return np.asarray(widened(result), np.float64).ravel()

    def _trace(self, name: str) -> Array:
        """One run for each bit of an element's number tells where all of them end up."""
        numbers = np.arange(self._feeds[name].size)
        low = self._flat(name, np.full(numbers.size, _PROBES[0]))

        def changed(is_high: Array) -> Array:
            found = self._flat(name, np.where(is_high, *_PROBES[::-1]))
            return np.asarray((found != low) & ~(np.isnan(found) & np.isnan(low)))

        bits = range(int(numbers.size).bit_length())
        found = sum((changed(numbers >> bit & 1) << bit for bit in bits), np.int64(0))
        return np.where(changed(numbers >= 0) & (found < numbers.size), found, -1)

    @np.errstate(all="ignore")
    def solve(self, target: Array, confine: Confine) -> dict[str, Array]:
        """Each input's elements, flat, by the secant method. NaN for those that play no part."""
        wanted = np.broadcast_to(target, self.tame.shape).ravel()
        solutions = {}
        for name, sources in self.sources.items():
            own, places = np.unique(sources, return_index=True)
            own, places = own[own >= 0], places[own >= 0]
            x = np.asarray(widened(self._feeds[name]), np.float64).ravel().copy()
            points: list[Any] = []
            guess, best, least = np.full(len(own), 1.0), x[own], np.full(len(own), np.inf)
            for _ in range(_MOST_STEPS):
                x[own] = guess
                x = np.asarray(widened(confine(name, x)), np.float64).flatten()
                error = self._flat(name, x)[places] - wanted[places]
                best, least = np.where(abs(error) < least, x[own], best), np.fmin(abs(error), least)
                if points and (x[own] == points[0]).all():
                    break
                # The target itself is the answer wherever elements are only moved.
                guess = wanted[places] + (wanted[places] == 1)
                if points:
                    guess = x[own] - error * (x[own] - points[0]) / (error - points[1])
                guess, points = (
                    np.where(np.isfinite(guess) & (least > 0), guess, best),
                    [x[own], error],
                )
            solutions[name] = np.full(x.size, np.nan)
            solutions[name][own] = best
        return solutions


class Descent:
    """A tensor that mixes its inputs, of which one element is steered by its gradient."""

    def __init__(
        self, prepared: PreparedModel, feeds: Feeds, value: ir.Value, names: Collection[str]
    ) -> None:
        self._run, self._feeds = partial(_tensor, prepared.reference, value), feeds
        self._names = list(names)
        part = extract(prepared.model, ancestors(prepared.model.graph, [value]), [value])
        backward = grad(part, of=value.name or "", wrt=self._names)
        self._backward = Reference(backward)
        self._inputs = [v.name or "" for v in backward.graph.inputs if not v.is_initializer()]
        self._slopes = self._backward.outputs[-len(self._names) :]

    @np.errstate(all="ignore")
    def solve(self, target: Array, margin: Array, confine: Confine) -> dict[str, Any] | None:
        """Newton's method on the element that is nearest. None if that gets nowhere near."""
        feeds = dict(self._feeds)
        tensor = self._run(feeds)
        if not is_float(tensor):
            return None
        errors = (widened(tensor) - target) / margin
        if errors.shape != tensor.shape or not errors.size:
            return None
        at = np.unravel_index(np.nanargmin(np.abs(errors)), errors.shape)
        wanted, allowed = (float(np.broadcast_to(x, tensor.shape)[at]) for x in (target, margin))
        seed = np.zeros_like(tensor)
        seed[at] = 1
        error, share = float(tensor[at]) - wanted, 1.0
        for _ in range(2 * _MOST_STEPS):
            if abs(error) <= allowed:
                return feeds
            found = self._backward.native(
                {k: feeds.get(k, seed) for k in self._inputs}, outputs=self._slopes
            )
            slopes = [found[name].astype(np.float64) for name in self._slopes]
            if not (size := sum(float(np.vdot(slope, slope)) for slope in slopes)) > 0:
                return None
            moved = feeds | {
                name: confine(name, feeds[name] - share * error / size * slope)
                for name, slope in zip(self._names, slopes, strict=True)
            }
            if abs(after := float(self._run(moved)[at]) - wanted) < abs(error):
                feeds, error, share = moved, after, min(1, 2 * share)
            else:
                share /= 4
        return None
