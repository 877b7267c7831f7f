"""Gradients of operators that rearrange, join or repeat elements."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from interchange.autodiff.axes import element, reshaped
from interchange.autodiff.cotangents import unbroadcast, zeros_like
from interchange.autodiff.registry import Gradients, vjp
from interchange.autodiff.scattering import scatter_back
from interchange.builder import op
from interchange.builder.calls import apply
from interchange.builder.sizes import Size, as_shape, reshape_like, size_of
from interchange.builder.value import Value


@vjp("Identity")
def identity(g: Value, y: Value, x: Value) -> Gradients:
    return g


@vjp("Flatten", "Reshape", "Squeeze", "Unsqueeze")
def reshape(g: Value, y: Value, x: Value, shape: Value | None = None, **_: Any) -> Gradients:
    return reshape_like(g, x)


@vjp("Transpose")
def transpose(g: Value, y: Value, x: Value, *, perm: Sequence[int] | None) -> Gradients:
    return op.transpose(g, perm=None if perm is None else np.argsort(perm).tolist())


@vjp("Expand")
def expand(g: Value, y: Value, x: Value, shape: Value) -> Gradients:
    return unbroadcast(g, x, y.type.shape)


@vjp("Concat")
def concat(g: Value, y: Value, *parts: Value, axis: int) -> Gradients:
    sizes = as_shape([size_of(part, axis) for part in parts])
    return apply("Split", [g, sizes], {"axis": axis}, len(parts))


@vjp("Split")
def split(
    gs: Sequence[Value | None],
    ys: Sequence[Value],
    x: Value,
    sizes: Value | None = None,
    *,
    axis: int,
    num_outputs: int | None,
) -> Gradients:
    parts = (zeros_like(y) if g is None else g for g, y in zip(gs, ys, strict=True))
    return op.concat(*parts, axis=axis)


@vjp("Tile")
def tile(g: Value, y: Value, x: Value, repeats: Value) -> Gradients:
    if not x.type.shape:
        return scatter_back(g, x, lambda positions: op.tile(positions, repeats))
    sizes: list[Size] = []
    for axis in range(x.ndim):
        sizes += [element(repeats, axis), size_of(x, axis)]
    return op.reduce_sum(reshaped(g, *sizes), list(range(0, 2 * x.ndim, 2)), keepdims=0)


@vjp("SpaceToDepth")
def space_to_depth(g: Value, y: Value, x: Value, *, blocksize: int, mode: str) -> Gradients:
    return op.depth_to_space(g, blocksize=blocksize, mode=mode)


@vjp("DepthToSpace")
def depth_to_space(g: Value, y: Value, x: Value, *, blocksize: int, mode: str) -> Gradients:
    if mode == "DCR":
        return op.space_to_depth(g, blocksize=blocksize)
    # SpaceToDepth gained this order only in opset 28.
    batch, channels, height, width = size_of(x, 0), size_of(y, 1), size_of(x, 2), size_of(x, 3)
    blocks = reshaped(g, batch, channels, height, blocksize, width, blocksize)
    return reshape_like(op.transpose(blocks, perm=[0, 1, 3, 5, 2, 4]), x)


@vjp("Trilu")
def trilu(g: Value, y: Value, x: Value, k: Value | None = None, *, upper: int) -> Gradients:
    return op.trilu(g, k, upper=upper)


@vjp("ReverseSequence")
def reverse_sequence(g: Value, y: Value, x: Value, lengths: Value, **axes: int) -> Gradients:
    return op.reverse_sequence(g, lengths, **axes)
