"""Einsum."""

import numpy as np

from executor.reference.kernels.numerics import computes_wide
from executor.reference.registry import kernel
from interchange.limits import check_tensor_size
from interchange.operators.einsum import ELLIPSIS, dotted, einsum_labels
from interchange.tensors import Array


@kernel("Einsum", since=12)
@computes_wide
def einsum(*operands: Array, equation: str) -> Array:
    equation = equation.replace(" ", "")
    check_tensor_size(_einsum_shape(equation, operands), operands[0].dtype)
    # NumPy's search for an order of contraction pays off only on large operands.
    large = len(operands) > 2 or sum(operand.size for operand in operands) > 4096
    result = np.einsum(equation, *operands, optimize="greedy" if large else False)
    return np.asarray(result, operands[0].dtype)


def _einsum_shape(equation: str, operands: tuple[Array, ...]) -> tuple[int, ...]:
    """The sizes of the result's axes, in any order."""
    terms, kept = einsum_labels(equation)
    if len(terms) != len(operands):
        raise ValueError(f"the equation {equation!r} needs {len(terms)} inputs")
    sizes: dict[str, int] = {}
    batch: tuple[int, ...] = ()
    for term, operand in zip(terms, operands, strict=True):
        head, dots, tail = term.partition(ELLIPSIS)
        end = operand.ndim - len(tail)
        if end < len(head) or (end > len(head) and not dots):
            problem = f"does not suit an input of rank {operand.ndim}"
            raise ValueError(f"the term {dotted(term)!r} {problem}")
        batch = np.broadcast_shapes(batch, operand.shape[len(head) : end])
        named = operand.shape[: len(head)] + operand.shape[end:]
        for label, size in zip(head + tail, named, strict=True):
            if sizes.get(label, 1) == 1:
                sizes[label] = size
    return (*batch, *(size for label, size in sizes.items() if label in kept))
