"""How onnxruntime stores weights of a few bits, with a scale for each block of them."""

from math import prod

import numpy as np

from interchange.tensors import Array

# The sixteen values of bitsandbytes' FP4, and of NF4 (Dettmers et al. 2023, appendix E).
_FP4 = np.outer([1, -1], np.array([0, 1 / 16, 8, 12, 4, 6, 2, 3]) / 12).ravel()
_NF4 = np.array([
    -1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453,
    -0.28444138169288635, -0.18477343022823334, -0.09105003625154495, 0.0,
    0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224,
    0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0,
])  # fmt: skip


def unpacked(packed: Array, bits: int) -> Array:
    """The fields of each byte, lowest first, along the last axis."""
    fields = packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & (2**bits - 1)
    return np.asarray(fields.reshape(*packed.shape[:-1], packed.shape[-1] * 8 // bits))


def byte_fields(bits: int) -> Array:
    """Row b has the fields of the byte b."""
    return unpacked(np.arange(256, dtype=np.uint8)[:, None], bits)


def bnb4_levels(quant_type: int) -> Array:
    """Row b has the two values that the byte b stands for in MatMulBnb4."""
    return np.asarray((_NF4 if quant_type else _FP4)[byte_fields(4)[:, ::-1]])


def nbits_weights(
    packed: Array,
    scales: Array,
    zero_points: Array | None = None,
    blocks: Array | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int,
) -> Array:
    """The [K, N] matrix of a MatMulNBits."""
    wide = np.result_type(scales, np.float32)
    if not packed.size:  # stands for a projection that is left out
        return np.zeros((K, N), wide)
    shape = (N, -(-K // block_size), block_size * bits // 8)
    if packed.size != prod(shape):
        raise ValueError(f"the attributes ask for weights of shape {shape}, not {packed.shape}")
    blocks = np.arange(K) // block_size if blocks is None else blocks[:K]
    real = unpacked(packed.reshape(N, -1), bits)[:, :K].astype(wide)
    if zero_points is None:
        real -= 2 ** (bits - 1)
    else:
        zeros = zero_points.reshape(N, -1)
        real -= (unpacked(zeros, bits) if zeros.dtype == np.uint8 else zeros)[:, blocks]
    real *= scales.reshape(N, -1)[:, blocks]
    return real.T


def bnb4_weights(
    packed: Array, scales: Array, *, K: int, N: int, block_size: int, quant_type: int
) -> Array:
    """The [N, K] matrix of a MatMulBnb4."""
    levels = bnb4_levels(quant_type).astype(scales.dtype)[packed].ravel()[: N * K]
    return np.asarray(levels * scales.repeat(block_size)[: N * K]).reshape(N, K)
