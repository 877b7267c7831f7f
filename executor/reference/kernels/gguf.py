"""DequantizePacked: the block formats of GGUF files, decoded to float32."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from executor.reference.kernels.arguments import checked_shape
from executor.reference.registry import kernel
from interchange.errors import listing
from interchange.extras import require
from interchange.tensors import Array, numpy_type

_NONLINEAR_LEVELS = np.array(
    [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113], np.int16
)
_DOUBLED_FLOAT4 = np.array([0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12], np.int16)


class _Format(NamedTuple):
    """`decode` maps rows of `size` bytes to rows of `elements` floats."""

    elements: int
    size: int
    decode: Callable[[Array], Array]


def _number(blocks: Array, offset: int, dtype: str = "<f2") -> Array:
    """A column of the floats that stand at an offset in each block."""
    field = blocks[:, offset : offset + np.dtype(dtype).itemsize]
    return field.copy().view(dtype).astype(np.float32)


def _fields(data: Array, bits: int, span: int) -> Array:
    """Bit fields in GGUF's order: the lowest of `span` bytes, then their next, and so on."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)[:, None]
    fields = (data.reshape(len(data), -1, 1, span) >> shifts) & (2**bits - 1)
    return np.asarray(fields.reshape(len(data), -1), np.int16)


def _scaled(codes: Array, scales: Array, offsets: Array | None = None) -> Array:
    """Each block's codes in equal groups, with a scale and perhaps an offset for each group."""
    values = codes.reshape(*scales.shape, -1) * scales[..., None]
    if offsets is not None:
        values += offsets[..., None]
    return np.asarray(values.reshape(codes.shape))


def _nibbles(data: Array) -> Array:
    return _fields(data, 4, 16)


def _five_bits(data: Array) -> Array:
    return np.asarray(_fields(data[:, :4], 1, 1) * 16 + _nibbles(data[:, 4:]))


def _signed(data: Array) -> Array:
    return data.view(np.int8)


def _q2_k(b: Array) -> Array:
    scales, minima = _number(b, 80) * (b[:, :16] & 15), _number(b, 82) * (b[:, :16] >> 4)
    return _scaled(_fields(b[:, 16:80], 2, 32), scales, -minima)


def _q3_k(b: Array) -> Array:
    codes = _fields(b[:, :32], 1, 32) * 4 + _fields(b[:, 32:96], 2, 32) - 4
    scales = _fields(b[:, 104:108], 2, 4) * 16 + _fields(b[:, 96:104], 4, 8) - 32
    return _scaled(codes, _number(b, 108) * scales)


def _q4_k(b: Array, fifth_bits: Array | int = 0) -> Array:
    # Eight scales and eight minima of six bits each. The later four borrow their top two bits.
    early, late = b[:, 4:12], _fields(b[:, 12:16], 4, 4)
    halves = (early & 63, (early >> 6) * 16 + late)
    scales, minima = (np.hstack([half[:, i : i + 4] for half in halves]) for i in (0, 4))
    codes = fifth_bits * 16 + _fields(b[:, -128:], 4, 32)
    return _scaled(codes, _number(b, 0) * scales, -(_number(b, 2) * minima))


def _q6_k(b: Array) -> Array:
    codes = _fields(b[:, 128:192], 2, 32) * 16 + _fields(b[:, :128], 4, 64) - 32
    return _scaled(codes, _number(b, 208) * _signed(b[:, 192:208]))


def _iq4_xs(b: Array) -> Array:
    scales = _fields(b[:, 2:4], 2, 1) * 16 + _fields(b[:, 4:8], 4, 1) - 32
    return _scaled(_NONLINEAR_LEVELS[_nibbles(b[:, 8:])], _number(b, 0) * scales)


def _tq1_0(b: Array) -> Array:
    # A byte is a fraction in base 3. Multiplying it by 3, with overflow, drops its first digit.
    parts = ((b[:, :32], 5), (b[:, 32:48], 5), (b[:, 48:52], 4))
    fractions = np.hstack([part * 3**digit for part, digits in parts for digit in range(digits)])
    return _scaled(fractions.astype(np.int16) * 3 // 256 - 1, _number(b, 52))


def _mxfp4(b: Array) -> Array:
    half_scales = np.ldexp(np.float32(1), b[:, :1].astype(np.int32) - 128)
    return _scaled(_DOUBLED_FLOAT4[_nibbles(b[:, 1:])], half_scales)


def _nvfp4(b: Array) -> Array:
    exponent, mantissa = (b[:, :4] >> 3 & 15).astype(np.int32), b[:, :4] & 7
    significand = np.where(b[:, :4] == 127, 0, mantissa + 8 * (exponent > 0)).astype(np.float32)
    half_scales = np.ldexp(significand, np.maximum(exponent, 1) - 11)
    return _scaled(_DOUBLED_FLOAT4[_fields(b[:, 4:], 4, 8)], half_scales)


def _by_codebook(name: str, blocks: Array) -> Array:
    """These formats index tables of thousands of trained vectors, which the gguf package holds."""
    gguf = require("gguf", "gguf")
    return np.asarray(gguf.dequantize(blocks, gguf.GGMLQuantizationType[name.upper()]))


_CODEBOOK_SIZES = {
    "iq1_s": 50,
    "iq1_m": 56,
    "iq2_xxs": 66,
    "iq2_xs": 74,
    "iq2_s": 82,
    "iq3_xxs": 98,
    "iq3_s": 110,
}
_FORMATS = {
    "q1_0": _Format(128, 18, lambda b: _scaled(_fields(b[:, 2:], 1, 1) * 2 - 1, _number(b, 0))),
    "q2_0": _Format(64, 18, lambda b: _scaled(_fields(b[:, 2:], 2, 1) - 1, _number(b, 0))),
    "q4_0": _Format(32, 18, lambda b: _scaled(_nibbles(b[:, 2:]) - 8, _number(b, 0))),
    "q4_1": _Format(32, 20, lambda b: _scaled(_nibbles(b[:, 4:]), _number(b, 0), _number(b, 2))),
    "q5_0": _Format(32, 22, lambda b: _scaled(_five_bits(b[:, 2:]) - 16, _number(b, 0))),
    "q5_1": _Format(32, 24, lambda b: _scaled(_five_bits(b[:, 4:]), _number(b, 0), _number(b, 2))),
    "q8_0": _Format(32, 34, lambda b: _scaled(_signed(b[:, 2:]), _number(b, 0))),
    "q8_1": _Format(32, 36, lambda b: _scaled(_signed(b[:, 4:]), _number(b, 0))),
    "q2_k": _Format(256, 84, _q2_k),
    "q3_k": _Format(256, 110, _q3_k),
    "q4_k": _Format(256, 144, _q4_k),
    "q5_k": _Format(256, 176, lambda b: _q4_k(b, _fields(b[:, 16:48], 1, 32))),
    "q6_k": _Format(256, 210, _q6_k),
    "q8_k": _Format(256, 292, lambda b: _scaled(_signed(b[:, 4:260]), _number(b, 0, "<f4"))),
    "iq4_nl": _Format(
        32, 18, lambda b: _scaled(_NONLINEAR_LEVELS[_nibbles(b[:, 2:])], _number(b, 0))
    ),
    "iq4_xs": _Format(256, 136, _iq4_xs),
    "tq1_0": _Format(256, 54, _tq1_0),
    "tq2_0": _Format(256, 66, lambda b: _scaled(_fields(b[:, :64], 2, 32) - 1, _number(b, 64))),
    "mxfp4": _Format(32, 17, _mxfp4),
    "nvfp4": _Format(64, 36, _nvfp4),
} | {
    name: _Format(256, size, partial(_by_codebook, name)) for name, size in _CODEBOOK_SIZES.items()
}


@kernel("DequantizePacked")
def dequantize_packed(x: Array, *, format: str, shape: Sequence[int], output_dtype: int) -> Array:
    family, _, name = format.partition(":")
    if family != "gguf" or name not in _FORMATS:
        known = listing((f"gguf:{name}" for name in _FORMATS), len(_FORMATS))
        raise ValueError(f"there is no format {format!r}. The formats are {known}")
    elements, size, decode = _FORMATS[name]
    dtype = numpy_type(output_dtype)
    blocks = math.prod(checked_shape(shape, dtype)) // elements
    if not shape or shape[-1] % elements:
        raise ValueError(f"the last size in the shape must be a multiple of {elements}")
    if x.shape != (blocks * size,):
        raise ValueError(f"the shape {list(shape)} needs a vector of {blocks * size} bytes")
    if not blocks:
        return np.empty(shape, dtype)
    rows = np.ascontiguousarray(x).reshape(blocks, size)
    return decode(rows).reshape(shape).astype(dtype, copy=False)
