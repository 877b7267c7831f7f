"""Replaces chains of steps that exporters write for one operation by a single step.

A rule has patterns whose one varying input is named `x`, and makes the function of `x` that stands
for a match. The original steps still run whenever that function does not suit its input, so they
alone decide what is an error, and how it is worded.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from executor.reference.kernels.activation import gelu, log_softmax
from executor.reference.kernels.convolution import convolution
from executor.reference.kernels.filters import Filters
from executor.reference.kernels.normalization import standardize
from executor.reference.optimizer.in_place import FULL_FLOATS
from executor.reference.program import RunState, subprogram
from executor.reference.steps import DISCARD, Step
from interchange.graph.patterns import GELU, Match, Pattern, matches
from interchange.operators import traits
from interchange.tensors import FLOAT_TYPES, Array

Fused: TypeAlias = Callable[[Array], Array]
# From the matched steps and the constants that the pattern names, or None to decline.
Rule: TypeAlias = Callable[[list[Step], dict[str, Array]], Fused | None]

_RULES: defaultdict[str, list[tuple[Pattern, Rule]]] = defaultdict(list)


def _rule(*patterns: Pattern) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        for pattern in patterns:
            _RULES[pattern[0]].append((pattern, rule))
        return rule

    return register


def _convolution_patterns() -> Iterator[Pattern]:
    for conv in (("Conv", "x", "w"), ("Conv", "x", "w", "b")):
        for linear in (conv, ("BatchNormalization", conv, "scale", "shift", "mean", "variance")):
            yield from (linear, ("Relu", linear), ("Clip", linear, "low", "high"))


@_rule(*_convolution_patterns())
def _convolution(steps: list[Step], constants: dict[str, Array]) -> Fused | None:
    """Constant weights are laid out once, and what follows is applied while in the cache."""
    w, b, scale = constants.pop("w"), constants.get("b"), None
    bounds = [constants.pop(name) for name in ("low", "high") if name in constants]
    if steps[-1].kind == "Relu":
        bounds = [np.zeros((), w.dtype), np.full((), np.inf, w.dtype)]
    if any(c.ndim for c in bounds) or any(c.shape != w.shape[:1] for c in constants.values()):
        return None
    if "mean" in constants:
        normalization = steps[1].attributes
        if normalization.get("training_mode") or not normalization.get("spatial", 1):
            return None
        wide = {name: value.astype(np.float64) for name, value in constants.items()}
        factor = wide["scale"] / np.sqrt(wide["variance"] + normalization["epsilon"])
        b = ((wide.get("b", 0) - wide["mean"]) * factor + wide["shift"]).astype(w.dtype)
        scale = factor.astype(w.dtype)
        if not (np.isfinite(w.T * scale).all() and np.isfinite(b).all()):
            return None
    geometry = dict(steps[0].attributes)
    filters = Filters(w, b, geometry.pop("group"), scale=scale, bounds=bounds, lasting=True)
    return convolution(filters, **geometry)


@_rule(*GELU)
def _gelu(steps: list[Step], constants: dict[str, Array]) -> Fused:
    return gelu


def _standardization_patterns() -> Iterator[Pattern]:
    for axes in ((), ("axes",)):
        centered = ("Sub", "x", ("ReduceMean", "x", *axes))
        for square in (("Pow", centered, 2.0), ("Mul", centered, centered)):
            yield "Div", centered, ("Sqrt", ("Add", ("ReduceMean", square, *axes), "epsilon"))


@_rule(*_standardization_patterns())
def _standardization(steps: list[Step], constants: dict[str, Array]) -> Fused | None:
    """The core of a layer normalisation. Its scale and bias are then applied in place."""
    if _reduced_axis(steps, constants) != -1 or constants["epsilon"].size != 1:
        return None
    epsilon = constants["epsilon"].item()
    return lambda x: standardize(x, x.ndim - 1, epsilon)[0]


def _log_softmax_patterns() -> Iterator[Pattern]:
    for axes in ((), ("axes",)):
        shifted = ("Sub", "x", ("ReduceMax", "x", *axes))
        yield "Sub", shifted, ("Log", ("ReduceSum", ("Exp", shifted), "axes"))


@_rule(*_log_softmax_patterns())
def _log_softmax(steps: list[Step], constants: dict[str, Array]) -> Fused | None:
    """Step by step, the logarithm of a probability close to 1 loses all its digits."""
    axis = _reduced_axis(steps, constants)
    return None if axis is None else partial(log_softmax, axis=axis)


def _reduced_axis(steps: list[Step], constants: dict[str, Array]) -> int | None:
    """The one axis that all the reductions among the steps reduce and keep, if there is one."""
    found = set()
    for step in steps:
        if traits(step.node).reduces:
            axes: Any = constants["axes"] if len(step.sources) > 1 else step.attributes.get("axes")
            is_single = step.attributes["keepdims"] and np.shape(axes) == (1,)
            found.add(int(axes[0]) if is_single else None)
    return found.pop() if len(found) == 1 else None


def fuse(
    steps: Sequence[Step], constants: Mapping[int, Any], outputs: Collection[int]
) -> list[Step]:
    """The steps, with each chain that a rule knows replaced at the place of its last step."""
    position = {step.node: at for at, step in enumerate(steps) if step.kind}
    slots = {v: s for step in steps for v, s in zip(step.node.inputs, step.sources, strict=False)}
    reads = Counter([*outputs, *(slot for step in steps for slot in step.sources)])

    def constant(value: ir.Value) -> Any:
        return constants.get(slots.get(value, DISCARD))

    def chain(match: Match) -> list[Step]:
        """The steps of a match, if nothing else needs any result but the last."""
        if not position.keys() >= match.nodes:
            return []
        parts = [steps[at] for at in sorted(map(position.__getitem__, match.nodes))]
        own = [slot for part in parts for slot in part.sources]
        is_closed = all(reads[p.targets[0]] == own.count(p.targets[0]) for p in parts[:-1])
        return parts if is_closed else []

    def fusions(last: Step) -> Iterator[tuple[frozenset[ir.Node], Step]]:
        for pattern, rule in _RULES.get(last.kind, ()):
            for match in matches(pattern, last.node, constant):
                if parts := chain(match):
                    named = {name: slots[value] for name, value in match.values.items()}
                    if step := _fused_step(parts, named, constants, rule):
                        yield match.nodes, step

    fused: list[Step] = []
    covered: set[ir.Node] = set()
    for last in reversed(steps):
        if last.node not in covered:
            nodes, step = next(fusions(last), ((), last))
            covered.update(nodes)
            fused.append(step)
    return fused[::-1]


def _fused_step(
    parts: list[Step], slots: dict[str, int], constants: Mapping[int, Any], rule: Rule
) -> Step | None:
    source = slots.pop("x")
    named: dict[str, Any] = {name: constants.get(slot) for name, slot in slots.items()}
    if not all(isinstance(value, np.ndarray) for value in named.values()):
        return None
    read = [constants.get(slot) for part in parts for slot in part.sources]
    operands = [c for c in read if isinstance(c, np.ndarray) and c is not named.get("axes")]
    dtypes = {value.dtype for value in operands}
    if len(dtypes) > 1 or not dtypes <= FULL_FLOATS or not (fused := rule(parts, named)):
        return None
    accepted = dtypes or FLOAT_TYPES
    # A constant of higher rank would broadcast the result to another shape.
    rank = max([1, *(value.ndim for value in operands)])
    original = subprogram(parts, constants, [source])

    def compute(x: Any) -> Any:
        try:
            if x.dtype in accepted and x.ndim >= rank:
                return fused(x)
        except Exception:
            pass  # The original steps fail too, and name the node.
        return original.run(RunState(), [x])[0]

    operator = "+".join(dict.fromkeys(part.kind for part in parts))
    return Step(parts[0].node, operator, compute, (source,), parts[-1].targets, is_fused=True)
