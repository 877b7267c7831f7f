"""Proves from an expression alone that its values are finite, as for a mask turned into a bias."""

import math
import operator
from itertools import product
from typing import Any

import ml_dtypes
import numpy as np

from interchange.builder.expression import Term
from interchange.builder.known_values import exact_value
from interchange.operators import traits

_ARITHMETIC = {"Add": operator.add, "Sub": operator.sub, "Mul": operator.mul}
_finfo: Any = ml_dtypes.finfo
_ANY = (-math.inf, math.inf)
_DEEPEST = 8  # A bias is a few steps from its mask.


def is_finite(term: Term) -> bool:
    return _bounds(term, _DEEPEST) != _ANY


def _bounds(term: Term | None, depth: int) -> tuple[float, float]:
    if term is None or not depth:
        return _ANY
    dtype, call = term.type.dtype, term.call
    if (known := exact_value(term)) is not None and known.size:
        ends = [float(known.min()), float(known.max())]
    elif dtype.kind in "biu":
        return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    elif call and (traits(call).is_view or traits(call).converts):
        ends = list(_bounds(call.inputs[0], depth - 1))
    elif call and not call.domain and (combine := _ARITHMETIC.get(call.op_type)):
        ends = [combine(*pair) for pair in product(*(_bounds(x, depth - 1) for x in call.inputs))]
    else:
        return _ANY
    largest = float(_finfo(dtype).max) if term.type.is_float else math.inf
    return (min(ends), max(ends)) if all(abs(end) <= largest for end in ends) else _ANY
