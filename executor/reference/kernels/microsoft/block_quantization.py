"""Weights of a few bits, with a scale for each block of them."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

from executor.reference.kernels.arguments import check_choice, checked_axis
from executor.reference.kernels.microsoft import microsoft_kernel, plus, refuse, standard
from executor.reference.kernels.numerics import computes_wide
from interchange.operators import blocks
from interchange.tensors import Array


def _unpacked(packed: Array, bits: int) -> Array:
    check_choice("bits", bits, (2, 4, 8))
    return blocks.unpacked(packed, bits)


@microsoft_kernel("MatMulNBits", prepares=True)
def matmul_nbits(
    *constants: Array | None,
    K: int,
    N: int,
    block_size: int,
    bits: int,
    accuracy_level: int = 0,  # permits less accuracy, which the reference has no use for
    weight_prepacked: int = 0,
) -> Callable[..., Array]:
    refuse(weight_prepacked=weight_prepacked)
    check_choice("bits", bits, (2, 4, 8))
    weights = partial(blocks.nbits_weights, K=K, N=N, block_size=block_size, bits=bits)

    # Only at the first run can an omitted input be told from one that varies.
    stored = cache(lambda: weights(*constants[1:5]))  # type: ignore[arg-type]

    def multiply(a: Array, *inputs: Array | None) -> Array:
        is_stored = all(x is y for x, y in zip(inputs[:4], constants[1:5], strict=True))
        b = stored() if is_stored else weights(*inputs[:4])  # type: ignore[arg-type]
        y = standard("MatMul", a.astype(b.dtype, copy=False), b)
        return plus(y, inputs[4] if len(inputs) > 4 else None).astype(a.dtype, copy=False)

    return multiply


@microsoft_kernel("MatMulBnb4")
@computes_wide
def matmul_bnb4(
    a: Array,
    packed: Array,
    scales: Array,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    transB: int,
    training_mode: int = 0,  # only tells a runtime what to keep for the backward pass
) -> Array:
    if quant_type not in (0, 1):
        raise ValueError(f"quant_type must be 0 (FP4) or 1 (NF4), not {quant_type}")
    b = blocks.bnb4_weights(packed, scales, K=K, N=N, block_size=block_size, quant_type=quant_type)
    return standard("MatMul", a, b.T if transB else b)


@microsoft_kernel("GatherBlockQuantized")
def gather_block_quantized(
    data: Array,
    indices: Array,
    scales: Array,
    zero_points: Array | None = None,
    *,
    bits: int,
    block_size: int,
    gather_axis: int,
    quantize_axis: int,
) -> Array:
    gathered, across = checked_axis(gather_axis, data.ndim), checked_axis(quantize_axis, data.ndim)
    is_packed, size = data.dtype == np.uint8, data.shape[gathered]
    in_range = (indices >= -size) & (indices < size)
    rows = np.where(in_range, indices, 0).ravel() % size
    levels = data.take(rows, gathered)
    levels = _unpacked(levels, bits) if is_packed else levels

    def per_element(table: Array) -> Array:
        """The entry of a table of blocks for each gathered element."""
        places = [np.arange(count) for count in levels.shape]
        places[gathered] = rows
        places[across] = places[across] // (block_size or data.shape[across])
        places = [place * (count > 1) for place, count in zip(places, table.shape, strict=True)]
        return table[np.ix_(*places)]

    real = levels.astype(np.result_type(scales, np.float32))
    if zero_points is not None:
        real -= per_element(_unpacked(zero_points, bits) if is_packed else zero_points).astype("i2")
    elif is_packed:
        real -= 2 ** (bits - 1)
    real *= per_element(scales)
    real.swapaxes(0, gathered)[~in_range.ravel()] = 0
    shape = (*real.shape[:gathered], *indices.shape, *real.shape[gathered + 1 :])
    return np.asarray(real.reshape(shape), scales.dtype)
