"""What skl2onnx writes for scikit-learn's text and hashing vectorisers."""

from collections.abc import Sequence

import numpy as np

from executor.reference.kernels.microsoft import microsoft_kernel
from executor.reference.kernels.re2 import compile_re2
from interchange.tensors import Array


@microsoft_kernel("Tokenizer")
def tokenizer(
    x: Array,
    *,
    mark: int,
    mincharnum: int,
    pad_value: str,
    separators: Sequence[str] = (),
    tokenexp: str = "",
) -> Array:
    if bool(separators) == bool(tokenexp):
        raise ValueError("exactly one of the attributes 'separators' and 'tokenexp' is required")
    if not x.size:
        return x
    rows = [
        [token for token in _tokens(text, separators, tokenexp) if len(token) >= max(1, mincharnum)]
        for text in x.flat
    ]
    if mark and any(rows):
        rows = [["\x02", *row, "\x03"] for row in rows]
    width = max(map(len, rows))
    padded = [row + [pad_value] * (width - len(row)) for row in rows]
    return np.array(padded, object).reshape(*x.shape, width)


def _tokens(text: str, separators: Sequence[str], pattern: str) -> list[str]:
    if pattern == "." or tuple(separators) == ("",):
        return list(text)
    if pattern:
        return [match[0] for match in compile_re2(pattern).finditer(text)]
    pieces = [text]
    for separator in map(compile_re2, separators):
        # A split also returns the pattern's groups, between the parts.
        pieces = [part for p in pieces for part in separator.split(p)[:: separator.groups + 1]]
    return pieces


@microsoft_kernel("MurmurHash3")
def murmur_hash(x: Array, *, positive: int, seed: int) -> Array:
    keys = (key.encode() if isinstance(key, str) else key.tobytes() for key in x.flat)
    hashes = np.array([_murmur3(key, seed) for key in keys], np.uint32).reshape(x.shape)
    return hashes if positive else hashes.view(np.int32)


def _murmur3(key: bytes, state: int) -> int:
    """Appleby's MurmurHash3_x86_32."""
    word_mask = 2**32 - 1

    def rotated(word: int, bits: int) -> int:
        return (word << bits | (word & word_mask) >> (32 - bits)) & word_mask

    for start in range(0, len(key), 4):
        word = int.from_bytes(key[start : start + 4], "little")
        state ^= rotated(word * 0xCC9E2D51, 15) * 0x1B873593
        if start + 4 <= len(key):
            state = rotated(state, 13) * 5 + 0xE6546B64
    state = (state ^ len(key)) & word_mask
    state = (state ^ state >> 16) * 0x85EBCA6B & word_mask
    state = (state ^ state >> 13) * 0xC2B2AE35 & word_mask
    return state ^ state >> 16
