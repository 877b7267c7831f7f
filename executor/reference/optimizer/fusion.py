"""Replaces chains of steps that exporters write for one operation by a single step.

A rule has patterns whose one varying input is named `x`, and makes the function of `x` that stands
for a match. The original steps still run whenever that function does not suit its input, so they
alone decide what is an error, and how it is worded.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from math import sqrt
from typing import Any, TypeAlias

import numpy as np

from executor.reference.kernels.activation import gelu, log_softmax
from executor.reference.kernels.convolution import conv
from executor.reference.kernels.normalization import standardize
from executor.reference.optimizer.matching import FULL_FLOATS, Flow, Match, Pattern
from executor.reference.program import Program, RunState
from executor.reference.steps import DISCARD, Step
from interchange.tensors import FLOAT_TYPES, Array

Fused: TypeAlias = Callable[[Array], Array]
# From the matched steps and the constants that the pattern names, or None to decline.
Rule: TypeAlias = Callable[[list[Step], dict[str, Array]], Fused | None]

_RULES: defaultdict[str, list[tuple[Pattern, Rule]]] = defaultdict(list)


def _rule(*patterns: tuple[Any, ...]) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        for pattern in patterns:
            _RULES[pattern[0]].append((pattern, rule))
        return rule

    return register


@_rule(
    *(
        ("BatchNormalization", convolution, "scale", "shift", "mean", "variance")
        for convolution in (("Conv", "x", "w"), ("Conv", "x", "w", "b"))
    )
)
def _normalized_conv(steps: list[Step], constants: dict[str, Array]) -> Fused | None:
    convolution, normalization = (step.attributes for step in steps)
    w = constants.pop("w")
    if normalization.get("training_mode") or not normalization.get("spatial", 1):
        return None
    if any(value.shape != w.shape[:1] for value in constants.values()):
        return None
    wide = {name: value.astype(np.float64) for name, value in constants.items()}
    factor = wide["scale"] / np.sqrt(wide["variance"] + normalization["epsilon"])
    bias = ((wide.get("b", 0) - wide["mean"]) * factor + wide["shift"]).astype(w.dtype)
    weights = (w.T * factor.astype(w.dtype)).T
    if not (np.isfinite(weights).all() and np.isfinite(bias).all()):
        return None
    return lambda x: conv(x, weights, bias, **convolution)


def _gelu_patterns() -> Iterator[tuple[Any, ...]]:
    for scaled in (("Div", "x", sqrt(2)), ("Mul", "x", sqrt(0.5))):
        gate = ("Add", ("Erf", scaled), 1.0)
        yield "Mul", ("Mul", "x", gate), 0.5
        yield "Mul", ("Mul", "x", 0.5), gate
        yield "Mul", "x", ("Mul", gate, 0.5)


@_rule(*_gelu_patterns())
def _gelu(steps: list[Step], constants: dict[str, Array]) -> Fused:
    return gelu


def _standardization_patterns() -> Iterator[tuple[Any, ...]]:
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


def _log_softmax_patterns() -> Iterator[tuple[Any, ...]]:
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
        if step.kind.startswith("Reduce"):
            axes: Any = constants["axes"] if len(step.sources) > 1 else step.attributes.get("axes")
            is_single = step.attributes["keepdims"] and np.shape(axes) == (1,)
            found.add(int(axes[0]) if is_single else None)
    return found.pop() if len(found) == 1 else None


def fuse(flow: Flow) -> list[Step]:
    """The steps, with each chain that a rule knows replaced at the place of its last step."""
    steps: list[Step] = []
    covered: set[int] = set()
    for at in reversed(range(len(flow.steps))):
        if at not in covered:
            positions, step = next(_fusions(flow, flow.steps[at]), ((), flow.steps[at]))
            covered.update(positions)
            steps.append(step)
    return steps[::-1]


def _fusions(flow: Flow, last: Step) -> Iterator[tuple[frozenset[int], Step]]:
    for pattern, rule in _RULES.get(last.kind, ()):
        for match in flow.matches(pattern, last.targets[0], Match()):
            if flow.is_closed(match.positions) and (step := _fused_step(flow, match, rule)):
                yield match.positions, step


def _fused_step(flow: Flow, match: Match, rule: Rule) -> Step | None:
    parts = [flow.steps[at] for at in sorted(match.positions)]
    source = match.names["x"]
    named: dict[str, Any] = {n: flow.constants.get(s) for n, s in match.names.items() if n != "x"}
    if not all(isinstance(value, np.ndarray) for value in named.values()):
        return None
    constants = [flow.constants.get(slot) for part in parts for slot in part.sources]
    operands = [c for c in constants if isinstance(c, np.ndarray) and c is not named.get("axes")]
    dtypes = {value.dtype for value in operands}
    if len(dtypes) > 1 or not dtypes <= FULL_FLOATS or not (fused := rule(parts, named)):
        return None
    accepted = dtypes or FLOAT_TYPES
    # A constant of higher rank would broadcast the result to another shape.
    rank = max([1, *(value.ndim for value in operands)])
    original = _as_program(parts, flow, source)

    def compute(x: Any) -> Any:
        try:
            if x.dtype in accepted and x.ndim >= rank:
                return fused(x)
        except Exception:
            pass  # The original steps fail too, and name the node.
        return original.run(RunState(), [x])[0]

    operator = "+".join(dict.fromkeys(part.kind for part in parts))
    return Step(parts[0].node, operator, compute, (source,), parts[-1].targets, is_fused=True)


def _as_program(parts: list[Step], flow: Flow, source: int) -> Program:
    """The steps as a program of their own, with slots numbered afresh so that it stays small."""
    used = [*range(DISCARD + 1), *(slot for p in parts for slot in (*p.sources, *p.targets))]
    number = {slot: index for index, slot in enumerate(dict.fromkeys(used))}
    steps = [
        part._replace(
            sources=tuple(map(number.__getitem__, part.sources)),
            targets=tuple(map(number.__getitem__, part.targets)),
        )
        for part in parts
    ]
    slots = [flow.constants.get(slot) for slot in number]
    return Program(steps, slots, [number[source]], steps[-1].targets)
