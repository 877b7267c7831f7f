"""Makes a runtime put work off until the backward pass needs it, which saves memory."""

from interchange.autodiff.axes import flat
from interchange.autodiff.dtypes import INDEX
from interchange.builder import op
from interchange.builder.calls import assume
from interchange.builder.sizes import shape_of
from interchange.builder.value import Value


def zero_after(gradient: Value) -> Value:
    """An int64 zero that no runtime can know before it has the gradient: the sum of none of it."""
    return op.reduce_sum(op.cast(op.slice(flat(gradient), [0], [0]), to=INDEX), keepdims=0)


def delayed(x: Value, zero: Value) -> Value:
    """`x`, but what is computed from it waits for `zero`, and is neither folded nor shared."""
    return assume(op.reshape(x, shape_of(x) + zero, allowzero=1), x.type)
