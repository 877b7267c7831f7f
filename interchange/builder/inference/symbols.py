"""Symbols for sizes that follow from other sizes.

The same derivation gives the same symbol, so the two sides of a residual connection are known to
be equally long, and their gradients need no check for broadcasting at run time. Like all symbols
that users never see, these start with a question mark.
"""

import re
from collections.abc import Sequence
from hashlib import blake2s
from itertools import starmap, zip_longest

from interchange.builder.types import Shape
from interchange.tensors import Dim

_SHIFTED = re.compile(r"\?\((.*)\)([+-]\d+)")
_CAPPED = re.compile(r"\?min\((.*),\d+\)")
_UNION = "?|"
_MOST_MEMBERS = 16


def shifted(size: Dim, offset: int) -> Dim:
    """`size + offset`."""
    if not isinstance(size, str):
        return None if size is None else size + offset
    if match := _SHIFTED.fullmatch(size):
        size, offset = match[1], offset + int(match[2])
    return f"?({size}){offset:+}" if offset else size


def divided(size: Dim, divisor: int) -> Dim:
    """`size // divisor`."""
    if not isinstance(size, str):
        return None if size is None else size // divisor
    return size if divisor == 1 else f"?{_digest(size)}/{divisor}"


def capped(size: str, most: int) -> Dim:
    """`min(size, most)`."""
    return f"?min({size},{most})" if most > 1 else None


def broadcast(a: Dim, b: Dim) -> Dim:
    """The result of broadcasting two sizes that are taken to be compatible."""
    if a == 1 or b == 1 or a == b:
        return b if a == 1 else a
    if isinstance(a, int) or isinstance(b, int):
        return a if isinstance(a, int) else b
    if a is None or b is None:
        return None
    for size, other in ((a, b), (b, a)):
        # A capped size is 1 only where the size itself is, as with a table of positions.
        if (match := _CAPPED.fullmatch(other)) and match[1] == size:
            return size
    members = sorted(_members(a) | _members(b))
    union = _UNION + "|".join(members)
    return union if len(members) <= _MOST_MEMBERS else f"?{_digest(union)}"


def broadcast_shape(a: Sequence[Dim], b: Sequence[Dim]) -> Shape:
    """The result of broadcasting two shapes that are taken to be compatible."""
    return tuple(starmap(broadcast, zip_longest(a[::-1], b[::-1], fillvalue=1)))[::-1]


def _members(size: str) -> set[str]:
    return set(size.removeprefix(_UNION).split("|")) if size.startswith(_UNION) else {_digest(size)}


def _digest(size: str) -> str:
    return blake2s(size.encode(), digest_size=8).hexdigest()
