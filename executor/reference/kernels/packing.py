"""Pack and Unpack: small codes as a dense stream of bits, least significant first."""

from typing import NamedTuple

import numpy as np

from executor.reference.kernels.arguments import checked_axis
from executor.reference.registry import kernel
from interchange.tensors import Array, numpy_type


class _Grouping(NamedTuple):
    """`size` digits in base `radix` form one number, which is stored in `width` bits."""

    radix: int
    size: int
    width: int

    @property
    def place_values(self) -> Array:
        return np.array([self.radix**place for place in range(self.size)], np.int64)


def _grouping(bits: int | None, radix: int | None, size: int | None) -> _Grouping:
    if bits is not None and radix is None and size is None and 1 <= bits <= 8:
        return _Grouping(2**bits, 1, bits)
    grouped = bits is None and radix in range(2, 257) and size in range(1, 63)
    if grouped and radix and size and radix**size < 2**63:
        return _Grouping(radix, size, (radix**size - 1).bit_length())
    raise ValueError(
        "give either bits from 1 to 8, or a radix from 2 to 256 and a positive group_size "
        "with radix^group_size below 2^63"
    )


def _padded(rows: Array, multiple: int) -> Array:
    """Rows extended with zeros to a multiple of some length."""
    return np.pad(rows, [(0, 0)] * (rows.ndim - 1) + [(0, -rows.shape[-1] % multiple)])


def _little_endian_bytes(rows: Array) -> Array:
    return np.ascontiguousarray(rows, rows.dtype.newbyteorder("<")).view(np.uint8)


@kernel("Pack")
def pack(
    codes: Array,
    *,
    axis: int,
    bits: int | None,
    radix: int | None,
    group_size: int | None,
    output_type: int,
) -> Array:
    grouping, word = _grouping(bits, radix, group_size), numpy_type(output_type)
    if word not in (np.uint8, np.uint32):
        raise ValueError(f"output_type must be uint8 or uint32, not {word}")
    if int(codes.max(initial=0)) >= grouping.radix:
        raise ValueError(f"the code {codes.max()} is not below {grouping.radix}")
    axis = checked_axis(axis, codes.ndim)
    rows = _padded(codes.swapaxes(axis, -1), grouping.size)
    lead, groups = rows.shape[:-1], rows.shape[-1] // grouping.size
    numbers = rows.reshape(*lead, groups, grouping.size) @ grouping.place_values
    stream = np.unpackbits(_little_endian_bytes(numbers[..., None]), -1, grouping.width, "little")
    stream = _padded(stream.reshape(*lead, groups * grouping.width), 8 * word.itemsize)
    packed = np.ascontiguousarray(np.packbits(stream, -1, "little"))
    return packed.view(word.newbyteorder("<")).astype(word).swapaxes(axis, -1)


@kernel("Unpack")
def unpack(
    words: Array,
    count: Array,
    *,
    axis: int,
    bits: int | None,
    radix: int | None,
    group_size: int | None,
) -> Array:
    grouping, length = _grouping(bits, radix, group_size), count.item()
    axis = checked_axis(axis, words.ndim)
    rows, groups = words.swapaxes(axis, -1), -(-length // grouping.size)
    used = groups * grouping.width
    if length < 0 or rows.shape[-1] != -(-used // (8 * words.itemsize)):
        raise ValueError(f"{length} codes are not stored in {rows.shape[-1]} words")
    lead = rows.shape[:-1]
    stream = np.unpackbits(_little_endian_bytes(rows), -1, bitorder="little")[..., :used]
    octets = np.packbits(stream.reshape(*lead, groups, grouping.width), -1, "little")
    numbers = np.ascontiguousarray(_padded(octets, 8)).view("<i8")
    if int(numbers.max(initial=0)) >= grouping.radix**grouping.size:
        raise ValueError(f"{numbers.max()} is not a group of {grouping.size} codes")
    digits = (numbers // grouping.place_values % grouping.radix).astype(np.uint8)
    return np.asarray(digits.reshape(*lead, groups * grouping.size)[..., :length]).swapaxes(
        axis, -1
    )
