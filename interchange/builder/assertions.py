"""Checks that a model makes as it runs. ONNX has no operator for that."""

import numpy as np

from interchange.builder import op
from interchange.builder.leaves import constant
from interchange.builder.value import Value, producer


def zero_unless(wrong: Value, rule: str) -> Value:
    """An int64 zero, from a node named after the `rule` that fails if any of `wrong` is true.

    That node reshapes several elements to a scalar, which no runtime can do. A Gather out of range
    reads zeros on CUDA, and optimisers remove a Reshape whose target is the computed part.
    """
    count = op.reduce_sum(op.cast(op.reshape(wrong, [-1]), to=np.int64), keepdims=0)
    zero = op.reshape(op.range(0, count + 1, 1), constant([], np.int64))
    call = producer(zero)
    call.name = f"{call.prefix}{rule}"
    return zero
