"""The element types in which gradient rules compute."""

import numpy as np

from interchange.builder import op
from interchange.builder.value import Value
from interchange.tensors import HALF_TYPES, DType

INDEX = np.dtype(np.int64)
SINGLE = np.dtype(np.float32)


def converted(x: Value, dtype: DType) -> Value:
    return x if x.dtype == dtype else op.cast(x, to=dtype)


def widened(x: Value) -> Value:
    """`x` in float32 if it has a half type, in which sums overflow and lose their small terms."""
    return converted(x, SINGLE) if x.dtype in HALF_TYPES else x
