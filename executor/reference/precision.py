"""Running a model with every float tensor in float64."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from interchange.tensors import FLOAT_TYPES, onnx_type

TYPE_ATTRIBUTES = frozenset(
    {
        "dtype",
        "output_datatype",
        "output_dtype",
        "precision",
        "softmax_precision",
        "stash_type",
        "to",
    }
)
_FLOAT_CODES = frozenset(map(onnx_type, FLOAT_TYPES))


def widen(value: Any) -> Any:
    """A value with its float tensors in float64."""
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value, np.float64) if value.dtype in FLOAT_TYPES else value
    if isinstance(value, list | tuple):
        return type(value)(map(widen, value))
    return value


def widen_attributes(domain: str, attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Attributes that ask for float64 wherever they named or held a narrower float."""
    # In a user's operator, `precision=1` may mean anything.
    typed = TYPE_ATTRIBUTES if domain in ("", "ai.onnx.preview") else ()
    return {
        name: ir.DataType.DOUBLE.value if name in typed and value in _FLOAT_CODES else widen(value)
        for name, value in attributes.items()
    }


def widening(compute: Callable[..., Any]) -> Callable[..., Any]:
    """Widens a kernel's results. Most keep the type of their inputs, but some fix their own."""
    return lambda *inputs, **named: widen(compute(*inputs, **named))


def widening_inputs(compute: Callable[..., Any], places: Collection[int]) -> Callable[..., Any]:
    return lambda *inputs: compute(*(widen(x) if n in places else x for n, x in enumerate(inputs)))
