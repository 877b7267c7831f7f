"""Weights of a few bits, with a scale for each block of them.

The backward pass unpacks each weight when it gets there, so that neither the gradient file nor a
session holds them all as floats.
"""

from interchange.autodiff.axes import along, count_up, flat, required_rank, reshaped, sizes_of
from interchange.autodiff.dtypes import INDEX, converted
from interchange.autodiff.masking import only_where
from interchange.autodiff.rules.microsoft import fused, plus, refuse
from interchange.autodiff.scheduling import delayed, zero_after
from interchange.builder import op
from interchange.builder.sizes import as_shape, size_of
from interchange.builder.value import Value
from interchange.operators.blocks import bnb4_levels, byte_fields
from interchange.tensors import Array, DType

_MOST_AT_ONCE = 2**21
"""The weights that are unpacked together: 8 MB as floats, where a vocabulary takes hundreds."""


def _looked_up(packed: Value, table: Array, dtype: DType) -> Value:
    """Each byte as its row of a table, along the last axis."""
    rows = op.gather(table.astype(dtype), op.cast(packed, to="int32"))
    return reshaped(rows, *sizes_of(packed, 0, -1), size_of(packed, -1) * table.shape[1])


@fused("MatMulNBits")
def matmul_nbits(
    a: Value,
    packed: Value,
    scales: Value,
    zeros: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int,
    accuracy_level: int = 0,  # lets the forward pass round `a`, which the gradient goes through
    weight_prepacked: int = 0,
    gradient: Value,
) -> Value:
    refuse(weight_prepacked=weight_prepacked, **{f"{bits} bits": bits not in (2, 4, 8)})
    count, fields, now = -(-K // block_size), byte_fields(bits).astype(int), zero_after(gradient)

    def weights(start: int, end: int) -> Value:
        def rows(x: Value) -> Value:
            x = op.reshape(x, [N, -1])
            return x if end - start == N else op.slice(x, [start], [end])

        def per_weight(x: Value) -> Value:
            x = op.slice(x, [0], [count], [1])
            return op.unsqueeze(x, [2]) if groups is None else op.gather(x, groups, axis=1)

        table = fields - 2 ** (bits - 1) if zeros is None else fields
        levels = _looked_up(rows(delayed(packed, now)), table, a.dtype)
        if groups is None:
            levels = reshaped(levels, end - start, count, block_size)
        else:
            levels = op.slice(levels, [0], as_shape([size_of(groups, 0)]), [1])
        if zeros is not None:
            own = rows(delayed(zeros, now))
            levels = levels - per_weight(
                own if own.type.is_float else _looked_up(own, fields, a.dtype)
            )
        real = op.reshape(levels * per_weight(rows(delayed(scales, now))), [end - start, -1])
        return reshaped(op.slice(real, [0], [K], [1]) if K % block_size else real, end - start, K)

    step = max(_MOST_AT_ONCE // K, 1)
    parts = [a @ op.transpose(weights(at, min(at + step, N))) for at in range(0, N, step)]
    return plus(op.concat(*parts, axis=-1) if parts[1:] else parts[0], bias)


@fused("MatMulBnb4")
def matmul_bnb4(
    a: Value,
    packed: Value,
    scales: Value,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    transB: int,
    training_mode: int = 0,  # only tells a runtime what to keep for its own backward pass
    gradient: Value,
) -> Value:
    levels = _looked_up(
        delayed(flat(packed), zero_after(gradient)), bnb4_levels(quant_type), a.dtype
    )
    count = -(-N * K // block_size)
    if spare := count * block_size - 2 * -(-N * K // 2):
        levels = op.pad(levels, [0, spare])
    real = flat(reshaped(levels, count, block_size) * reshaped(scales, count, 1))
    b = reshaped(op.slice(real, [0], [N * K]) if N * K % block_size else real, N, K)
    return a @ (op.transpose(b) if transB else b)


@fused("GatherBlockQuantized")
def gather_block_quantized(
    data: Value,
    indices: Value,
    scales: Value,
    zeros: Value | None = None,
    *,
    bits: int,
    block_size: int,
    gather_axis: int,
    quantize_axis: int,
) -> Value:
    """Only the scales can have a gradient, so training with a frozen table never comes here."""
    is_packed, fields = data.dtype == "uint8", byte_fields(bits)

    def as_floats(x: Value) -> Value:
        return _looked_up(x, fields, scales.dtype) if is_packed else converted(x, scales.dtype)

    def per_element(x: Value) -> Value:
        size = size_of(levels, quantize_axis)
        return op.gather(x, op.div(count_up(size), block_size or size), axis=quantize_axis)

    levels = as_floats(data)
    middle = 2 ** (bits - 1) * is_packed if zeros is None else per_element(as_floats(zeros))
    table, size = (levels - middle) * per_element(scales), size_of(levels, gather_axis)
    rows = flat(converted(indices, INDEX))
    exists = (rows >= -size) & (rows < size)  # Any other index reads zeros.
    found = op.gather(table, op.where(exists, rows, 0), axis=gather_axis)
    found = only_where(along(exists, gather_axis, found), found)
    axis = gather_axis % required_rank(data)
    return reshaped(
        found, *sizes_of(table, 0, axis), *sizes_of(indices), *sizes_of(table, axis + 1)
    )
