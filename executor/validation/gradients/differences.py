"""Compares gradients with finite differences, along one random direction for each tensor."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np
import onnx_ir as ir

from executor.session import Session
from interchange.autodiff import grad
from interchange.autodiff.selection import DifferentiableModel
from interchange.files import as_model
from interchange.graph.naming import Names
from interchange.graph.queries import named_values
from interchange.tensors import Array

Verdict = Literal["ok", "zero", "kink", "wrong"]

# Relative to a tensor's scale. A smaller step crosses fewer kinks; a larger one rounds less.
_STEPS = (1e-6, 1e-8, 1e-4)
# The rounding error of an output, relative to its size: a few spacings in each of two runs.
_ROUNDING = 16 * np.finfo(np.float64).eps
# At a kink, the left and right slopes differ by about as much as the gradient does from them.
# Where they differ by less than this share of that, a kink is not the reason.
_SMOOTH_SHARE = 0.01


@dataclass(frozen=True)
class Derivative:
    """One tensor's derivative along a random direction, found both ways.

    The verdict is `zero` if both ways give exactly 0, as in a branch that was not taken, and
    `kink` if the model has no derivative at these inputs. Neither proves anything.
    """

    tensor: str
    analytic: float
    numeric: float
    verdict: Verdict


def compare_derivatives(
    model: ir.Model,
    of: Sequence[str],
    wrt: Sequence[str],
    feeds: Mapping[str, Any],
    *,
    seed: int,
    rtol: float,
) -> Iterator[Derivative]:
    """Checks each of `wrt`, with a random gradient for each of `of`. All are in the main graph."""
    rng = np.random.default_rng(seed)
    probe = _Probe(model, of, wrt, feeds, seed)
    backward = grad(model, of, wrt)
    seed_names = iter(
        value.name or "" for value in backward.graph.inputs[len(model.graph.inputs) :]
    )
    weights, seeds = [], {}
    for y, needs_seed in zip(probe.outputs, _is_seeded(model, of), strict=True):
        weights.append(rng.normal(size=y.shape) * np.isfinite(y) if needs_seed else np.ones(()))
        if needs_seed:
            seeds[next(seed_names)] = weights[-1]
    names = [value.name or "" for value in backward.graph.outputs[-len(wrt) :]]
    gradients = open_in_float64(backward, seed).run({**feeds, **seeds}, names).values()

    for name, x, gradient in zip(wrt, probe.points, gradients, strict=True):
        along = partial(probe.derivative, name, x, gradient, weights, rtol)
        found = along(rng.normal(size=x.shape))
        # Along one direction, several kinks may cancel and look smooth.
        if found.verdict == "wrong" and along(rng.normal(size=x.shape)).verdict == "kink":
            found = replace(found, verdict="kink")
        yield found


def _is_seeded(model: ir.Model, of: Sequence[str]) -> list[bool]:
    """As `grad` decides it: by the inferred shape, since the declared one may be wrong."""
    return [y.type.shape != () for y in DifferentiableModel(model).select(of)]


def open_in_float64(model: ir.Model, seed: int) -> Session:
    return Session(model, "reference", precision="float64", seed=seed, match_dimensions=False)


class _Probe:
    """The forward model, with an input to nudge each tensor by."""

    def __init__(
        self,
        model: ir.Model,
        of: Sequence[str],
        wrt: Sequence[str],
        feeds: Mapping[str, Any],
        seed: int,
    ) -> None:
        nudged = as_model(model)
        values = named_values(nudged.graph)
        names = Names(
            value.name or "" for node in nudged.graph.all_nodes() for value in node.outputs
        )
        self._nudges, moved = {}, {}
        for name in wrt:
            self._nudges[name], moved[name] = _add_nudge(nudged.graph, values[name], names)
        nudged.graph.sort()
        self._session = open_in_float64(nudged, seed)
        self._feeds = {**feeds, **dict.fromkeys(self._nudges.values(), np.zeros(()))}
        self._of = [moved.get(name, name) for name in of]
        results = self._session.run(self._feeds, [*self._of, *wrt])
        self.outputs: list[Array] = [results[name] for name in self._of]
        self.points: list[Array] = [results[name] for name in wrt]

    def derivative(
        self,
        name: str,
        x: Array,
        gradient: Array,
        weights: Sequence[Array],
        rtol: float,
        direction: Array,
    ) -> Derivative:
        analytic = float(np.sum(gradient * direction))
        tolerance = rtol * float(np.linalg.norm(gradient.ravel()))
        found = partial(Derivative, name, analytic)
        if not any(np.isfinite(y).any() or not y.size for y in self.outputs):
            return found(np.nan, "kink")
        finite = x[np.isfinite(x)]
        scale = float(np.sqrt(np.mean(finite**2))) if finite.any() else 1.0
        noise = _ROUNDING * self._weighted([np.abs(y) for y in self.outputs], map(np.abs, weights))
        estimates, is_smooth = [], False
        for step in (scale * relative for relative in _STEPS):
            right, left = (self._change(name, h * direction, weights) / h for h in (step, -step))
            estimates.append((right + left) / 2)
            allowed = tolerance + noise / step
            if abs(estimates[-1] - analytic) <= allowed:
                return found(estimates[-1], "ok" if analytic or right or left else "zero")
            error = abs(estimates[-1] - analytic) if np.isfinite(analytic) else np.inf
            is_smooth |= bool(abs(right - left) < _SMOOTH_SHARE * error)
        return found(estimates[0], "wrong" if is_smooth else "kink")

    def _change(self, name: str, nudge: Array, weights: Sequence[Array]) -> float:
        moved = self._session.run({**self._feeds, self._nudges[name]: nudge}, self._of)
        pairs = [(moved[of], y) for of, y in zip(self._of, self.outputs, strict=True)]
        if any(after.shape != before.shape for after, before in pairs):
            return np.nan
        with np.errstate(invalid="ignore"):
            return self._weighted([after - before for after, before in pairs], weights)

    def _weighted(self, terms: Sequence[Array], weights: Any) -> float:
        """The weighted sum over the outputs' finite elements, which alone have a derivative."""
        triples = zip(terms, weights, self.outputs, strict=True)
        return sum(float(np.sum(np.where(np.isfinite(y), term, 0) * w)) for term, w, y in triples)


def _add_nudge(graph: ir.Graph, value: ir.Value, names: Names) -> tuple[str, str]:
    """Makes every reader of a value see it plus a new input. Gives the names of those two."""
    # The model is run in float64, where every float type is the same.
    nudge = ir.val(names.unique(f"{value.name}/nudge"), ir.DataType.DOUBLE)
    moved = ir.Value(name=names.unique(f"{value.name}/nudged"))
    for node, position in list(value.uses()):
        node.replace_input_with(position, moved)
    graph.inputs.append(nudge)
    graph.append(ir.Node("", "Add", [value, nudge], outputs=[moved]))
    return nudge.name or "", moved.name or ""
