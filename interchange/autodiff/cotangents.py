"""Making, adding and reshaping gradients, whatever the operator that they come from."""

from collections.abc import Sequence

from interchange.builder import op
from interchange.builder.sizes import filled, rank_of, reshape_like, shape_of
from interchange.builder.types import Shape
from interchange.builder.value import Value


def zeros_like(x: Value) -> Value:
    """The gradient of a value that has no effect."""
    if x.type.container is not None:
        return op.sequence_map(x, body=zeros_like)[0]
    return filled(shape_of(x), 0, x.dtype)


def or_zeros(gradient: Value | None, like: Value) -> Value:
    return zeros_like(like) if gradient is None else gradient


def add_gradients(a: Value, b: Value) -> Value:
    if a.type.container is not None:
        return op.sequence_map(a, b, body=op.add)[0]
    return op.add(a, b)


def unexpanded(g: Value, since: int) -> Value:
    """`g` before its Expand, if it has one, for a consumer that broadcasts it anyway.

    An Expand older than the serial `since` stays: the user may yet differentiate by its output.
    """
    call = g.term.call
    while call is not None and call.is_alias and call.serial >= since and call.inputs[0]:
        call = call.inputs[0].call
    if call is None or (call.domain, call.op_type) != ("", "Expand") or call.serial < since:
        return g
    assert call.inputs[0] is not None
    return Value(call.inputs[0])


def unbroadcast(g: Value, x: Value, full: Shape | None = None) -> Value:
    """Sums `g` over the axes along which `x` was broadcast. `full` is the shape of `g`."""
    shape, full = x.type.shape, g.type.shape if full is None else full
    if shape == ():
        return g if full == () else op.reduce_sum(g, keepdims=0)
    if shape is None or full is None:
        return _unbroadcast_any_rank(g, x)
    added = len(full) - len(shape)
    if added:
        g = op.reduce_sum(g, list(range(added)), keepdims=0)
    differing = [axis for axis, size in enumerate(shape) if size != full[added + axis]]
    if ones := [axis for axis in differing if shape[axis] == 1]:
        g = op.reduce_sum(g, ones)
    unsure = [axis for axis in differing if not isinstance(shape[axis], int)]
    return _sum_if_stretched(g, x, unsure) if unsure else g


def _sum_if_stretched(g: Value, x: Value, axes: Sequence[int]) -> Value:
    """Splits each of these axes in two, the copies and the size in `x`, and sums the copies.

    The axes of the sum are then constant, as OpenVINO needs them.
    """
    own, rank = op.shape(x), x.ndim
    copies = op.where(op.equal(own, 1), op.shape(g), 1)
    order = [i for axis in range(rank) for i in ([rank + axis, axis] if axis in axes else [axis])]
    split = op.reshape(g, op.gather(op.concat(own, copies, axis=0), order), allowzero=1)
    return op.reduce_sum(split, [place for place, i in enumerate(order) if i >= rank], keepdims=0)


def summed_to(x: Value, g: Value, y: Value, inputs: Sequence[Value | None]) -> Value:
    """`g` in the shape of `x`, which was broadcast with `inputs` to the shape of `y`."""
    if all(other is None or other.term is x.term or rank_of(other) == 0 for other in inputs):
        return g  # This holds even where ranks are unknown.
    return unbroadcast(g, x, y.type.shape)


def _unbroadcast_any_rank(g: Value, x: Value) -> Value:
    added = op.sub(op.shape(op.shape(g)), op.shape(shape_of(x)))
    padded = op.concat(op.expand([1], added), shape_of(x), axis=0)
    axes = op.reshape(op.non_zero(op.equal(padded, 1)), [-1])
    return reshape_like(op.reduce_sum(g, axes, noop_with_empty_axes=1), x)
