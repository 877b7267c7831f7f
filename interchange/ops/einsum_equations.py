"""Checks an einsum equation against its operands: ONNX's inference does not compare their sizes."""

import re
from collections.abc import Sequence
from string import ascii_lowercase, ascii_uppercase

from interchange.builder.inference.symbols import broadcast
from interchange.builder.types import Type
from interchange.errors import BuildError
from interchange.operators.einsum import ELLIPSIS, dotted, einsum_labels
from interchange.tensors import Dim

_TERM = re.compile(rf"[a-zA-Z]*{re.escape(ELLIPSIS)}?[a-zA-Z]*")


def checked_equation(equation: str, types: Sequence[Type]) -> str:
    """The equation with its output written out and, where the ranks are known, without `...`."""

    def refuse(problem: str) -> BuildError:
        return BuildError(f"einsum({equation!r}, {', '.join(map(str, types))}): {problem}.")

    terms, output = einsum_labels(str(equation))
    if ELLIPSIS in str(equation) or not all(map(_TERM.fullmatch, [*terms, output])):
        raise refuse("a term must hold only letters and at most one '...'")
    if len(terms) != len(types):
        raise refuse(f"the equation has {len(terms)} terms for {len(types)} operands")
    left = ",".join(terms)
    for letter in filter(str.isalpha, output):
        if letter not in left or output.count(letter) > 1:
            raise refuse(f"the output's {letter!r} must be in an input, and appear once")
    if any(of.shape is None for of in types):
        return dotted(f"{left}->{output}")

    sizes: dict[str, Dim] = {}
    spelt = []
    spare = [c for c in (ascii_uppercase + ascii_lowercase)[::-1] if c not in left]
    for term, of in zip(terms, types, strict=True):
        shape = of.shape or ()
        hidden = len(shape) - len(term.replace(ELLIPSIS, ""))
        if hidden < 0 or (hidden and ELLIPSIS not in term):
            raise refuse(f"{dotted(term)!r} does not match the rank of {of}")
        # Runtimes want every '...' to stand for as many dimensions, so letters replace it.
        spelt.append(term.replace(ELLIPSIS, "".join(spare[:hidden][::-1])))
        for letter, size in zip(spelt[-1], shape, strict=True):
            seen = sizes.get(letter, 1)
            if isinstance(seen, int) and isinstance(size, int) and len({seen, size} - {1}) > 1:
                raise refuse(f"one dimension is both {seen} and {size}")
            sizes[letter] = broadcast(seen, size)
    output = output.replace(ELLIPSIS, "".join(c for c in spare[::-1] if c in sizes))
    return f"{','.join(spelt)}->{output}"
