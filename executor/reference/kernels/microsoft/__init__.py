"""The operators that onnxruntime adds, which its optimisers and quantisers write.

Most are fusions, and are computed here by the standard operators that they stand for. onnx has no
schemas for them, so their descriptions hold the defaults.
"""

from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any

import numpy as np

from executor.reference.binding import bind
from executor.reference.registry import kernel, registered_kernel
from interchange.operators import MICROSOFT, traits_of
from interchange.operators.schemas import default_attributes, find_schema
from interchange.tensors import Array

microsoft_kernel = partial(kernel, domain=MICROSOFT)


def standard(op_type: str, *inputs: Array | None, opset: int = 23, **attributes: Any) -> Array:
    """The first output of a standard operator."""
    result = standard_outputs(op_type, *inputs, opset=opset, **attributes)
    return np.asarray(result[0] if isinstance(result, tuple) else result)


def standard_outputs(
    op_type: str, *inputs: Array | None, opset: int = 23, **attributes: Any
) -> Any:
    """The outputs of a standard operator. An attribute of None takes its default."""
    given = tuple(item for item in attributes.items() if item[1] is not None)
    return _bound(op_type, opset, len(inputs), given)(*inputs)


@lru_cache(maxsize=1024)
def _bound(
    op_type: str, opset: int, input_count: int, attributes: tuple[tuple[str, Any], ...]
) -> Callable[..., Any]:
    schema, found = find_schema("", op_type, opset), registered_kernel("", op_type, opset)
    assert schema
    assert found
    offered = {"output_count": len(schema.outputs), "float_type": np.dtype(np.float32)}
    return bind(
        found, {**default_attributes(schema), **dict(attributes)}, offered, [None] * input_count
    )


def refuse(**features: Any) -> None:
    """Raises if the node uses any of these inputs or attributes."""
    for name, value in features.items():
        if isinstance(value, np.ndarray) or value:
            raise ValueError(f"the reference backend does not support {name} for this operator")


def refuse_changed(op_type: str, attributes: Mapping[str, Any]) -> None:
    """Raises unless these attributes have their defaults."""
    defaults = traits_of(op_type, MICROSOFT).defaults
    refuse(**{name: value != defaults.get(name) for name, value in attributes.items()})


def plus(x: Array, bias: Array | None) -> Array:
    return x if bias is None else x + bias
