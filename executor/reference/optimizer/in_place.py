"""Lets an elementwise step write its result over an input that nothing needs any more.

An array may be overwritten only if this run made it and no view of it can exist: its writer and
all its readers are known to return new arrays.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import numpy as np

from executor.reference.kernels.short_rows import broadcast_into
from executor.reference.steps import Step
from interchange.operators import traits_of
from interchange.tensors import Array

# The types in which a rewrite changes nothing but the last digit.
FULL_FLOATS = frozenset(map(np.dtype, (np.float32, np.float64)))
# Below this many elements, a new array costs less than the checks for reusing one.
_WORTHWHILE = 8192

_UNARY: dict[str, Callable[[Array, Array], Any]] = {
    "Abs": np.absolute,
    "Exp": np.exp,
    "Log": np.log,
    "Neg": np.negative,
    "Relu": lambda x, out: x.clip(0, np.inf, out),
    "Sqrt": np.sqrt,
    "Tanh": np.tanh,
}
_BINARY = {"Add": np.add, "Div": np.divide, "Mul": np.multiply, "Sub": np.subtract, "Sum": np.add}


def write_in_place(steps: Sequence[Step], outputs: Collection[int]) -> list[Step]:
    """The steps, with each that can reuse an input changed to do so."""
    readers: defaultdict[int, list[int]] = defaultdict(list)
    for at, step in enumerate(steps):
        for slot in step.sources:
            readers[slot].append(at)
    renews = [s.is_fused or returns_new_arrays(s.kind, len(s.sources)) for s in steps]
    owned: set[int] = set()
    last_use: dict[int, int] = {}
    changed = []
    for at, step in enumerate(steps):
        # A view that shows each element once is as good as the array, if it is the only way to it.
        is_view = traits_of(step.kind).is_view and step.sources[0] in owned
        if renews[at] or (is_view and readers[step.sources[0]] == [at]):
            for slot in set(step.targets).difference(outputs):
                owned.add(slot)
                if readers[slot] and all(renews[reader] for reader in readers[slot]):
                    last_use[slot] = readers[slot][-1]
        spare = [index for index, slot in enumerate(step.sources) if last_use.get(slot) == at]
        if spare and step.kind in _UNARY:
            step = step._replace(compute=partial(_unary, _UNARY[step.kind], step.compute))
        elif spare[:1] == [0] and step.kind == "Clip" and len(step.sources) == 3:
            step = step._replace(compute=partial(_clip, step.compute))
        elif spare and step.kind in _BINARY and len(step.sources) == 2:
            step = step._replace(compute=_binary(_BINARY[step.kind], step.compute, spare))
        changed.append(step)
    return changed


def returns_new_arrays(op_type: str, inputs: int) -> bool:
    """Whether a kernel never hands back an input or a view of one. A Sum of one input does."""
    facts = traits_of(op_type)
    return facts.allocates and (inputs > 1 or not facts.broadcasts)


def _unary(into: Callable[[Array, Array], Any], anew: Callable[[Array], Any], x: Array) -> Any:
    return into(x, x) if x.size >= _WORTHWHILE and x.dtype in FULL_FLOATS else anew(x)


def _clip(anew: Callable[..., Any], x: Array, low: Array | None, high: Array | None) -> Any:
    if low is None or high is None or low.ndim or high.ndim:
        return anew(x, low, high)
    is_worth_it = x.size >= _WORTHWHILE and x.dtype in FULL_FLOATS
    return x.clip(low, high, x) if is_worth_it else anew(x, low, high)


def _binary(into: np.ufunc, anew: Callable[..., Any], spare: list[int]) -> Callable[..., Any]:
    def compute(a: Array, b: Array) -> Any:
        if (a.size >= _WORTHWHILE or b.size >= _WORTHWHILE) and a.dtype in FULL_FLOATS:
            shape = a.shape if a.shape == b.shape else np.broadcast(a, b).shape
            for index in spare:
                if (out := b if index else a).shape == shape:
                    return broadcast_into(out, into, a, b)
        return anew(a, b)

    return compute
