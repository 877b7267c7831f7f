"""Lets an elementwise step write its result over an input that nothing needs any more.

An array may be overwritten only if this run made it and no view of it can exist: its writer and
all its readers are known to return new arrays.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from executor.reference.kernels.short_rows import broadcast_into
from executor.reference.optimizer.matching import FULL_FLOATS, Flow
from executor.reference.steps import Step
from interchange.tensors import Array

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
_PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_NORMALIZATIONS = ("BatchNormalization", "InstanceNormalization", "LayerNormalization")
_OTHERS = ("Erf", "Gelu", "LeakyRelu", "Shape", "Sigmoid", "Softmax", "Where")
RETURNS_NEW_ARRAYS = frozenset({*_UNARY, *_BINARY, *_PRODUCTS, *_NORMALIZATIONS, *_OTHERS})
# A view that shows each element once is as good as the array, if it is the only way to reach it.
_VIEWS = frozenset({"Flatten", "Reshape", "Squeeze", "Transpose", "Unsqueeze"})


def write_in_place(flow: Flow) -> list[Step]:
    """The steps, with each that can reuse an input changed to do so."""
    renews = [_returns_new_arrays(step) for step in flow.steps]
    owned: set[int] = set()
    last_use: dict[int, int] = {}
    steps = []
    for at, step in enumerate(flow.steps):
        is_view = step.kind in _VIEWS and step.sources[0] in owned
        if renews[at] or (is_view and flow.readers[step.sources[0]] == [at]):
            for slot in set(step.targets) - flow.outputs:
                owned.add(slot)
                if (readers := flow.readers[slot]) and all(renews[reader] for reader in readers):
                    last_use[slot] = readers[-1]
        spare = [index for index, slot in enumerate(step.sources) if last_use.get(slot) == at]
        if spare and step.kind in _UNARY:
            step = step._replace(compute=partial(_unary, _UNARY[step.kind], step.compute))
        elif spare and step.kind in _BINARY and len(step.sources) == 2:
            step = step._replace(compute=_binary(_BINARY[step.kind], step.compute, spare))
        steps.append(step)
    return steps


def _returns_new_arrays(step: Step) -> bool:
    if step.kind == "Sum":
        return len(step.sources) > 1
    return step.is_fused or step.kind in RETURNS_NEW_ARRAYS


def _unary(into: Callable[[Array, Array], Any], anew: Callable[[Array], Any], x: Array) -> Any:
    return into(x, x) if x.size >= _WORTHWHILE and x.dtype in FULL_FLOATS else anew(x)


def _binary(into: np.ufunc, anew: Callable[..., Any], spare: list[int]) -> Callable[..., Any]:
    def compute(a: Array, b: Array) -> Any:
        if (a.size >= _WORTHWHILE or b.size >= _WORTHWHILE) and a.dtype in FULL_FLOATS:
            shape = a.shape if a.shape == b.shape else np.broadcast(a, b).shape
            for index in spare:
                if (out := b if index else a).shape == shape:
                    return broadcast_into(out, into, a, b)
        return anew(a, b)

    return compute
