"""Sequences, which are lists of arrays, and optionals, which are a value or None."""

from typing import Any

import numpy as np

from executor.reference.kernels.arguments import along, check_joined_size, checked_axis
from executor.reference.kernels.shape import split_by_sizes
from executor.reference.program import Subgraph
from executor.reference.registry import kernel
from interchange.limits import check_deadline
from interchange.tensors import Array


def _checked_position(position: Array | None, length: int, last: int) -> int:
    """A position up to `last`, which is also the default, counted from the front."""
    index = last if position is None else int(position.item())
    if last < 0 or not -length <= index <= last:
        raise ValueError(f"position {index} is out of range for a sequence of length {length}")
    return index + length if index < 0 else index


@kernel("SequenceEmpty")
def sequence_empty(*, dtype: int | None) -> list[Array]:
    return []


@kernel("SequenceConstruct")
def sequence_construct(*tensors: Array) -> list[Array]:
    return list(tensors)


@kernel("SequenceLength")
def sequence_length(sequence: list[Array]) -> Array:
    return np.array(len(sequence), np.int64)


@kernel("SequenceAt")
def sequence_at(sequence: list[Array], position: Array) -> Array:
    return sequence[_checked_position(position, len(sequence), len(sequence) - 1)]


@kernel("SequenceInsert")
def sequence_insert(
    sequence: list[Array], tensor: Array, position: Array | None = None
) -> list[Array]:
    if sequence and sequence[0].dtype != tensor.dtype:
        raise ValueError(f"a sequence of {sequence[0].dtype} cannot hold {tensor.dtype}")
    result = sequence.copy()
    result.insert(_checked_position(position, len(sequence), len(sequence)), tensor)
    return result


@kernel("SequenceErase")
def sequence_erase(sequence: list[Array], position: Array | None = None) -> list[Array]:
    index = _checked_position(position, len(sequence), len(sequence) - 1)
    return sequence[:index] + sequence[index + 1 :]


@kernel("ConcatFromSequence")
def concat_from_sequence(sequence: list[Array], *, axis: int, new_axis: int) -> Array:
    if not sequence:
        raise ValueError("the sequence is empty, so the result would have no shape")
    check_joined_size(sequence)
    return np.stack(sequence, axis) if new_axis else np.concatenate(sequence, axis)


@kernel("SplitToSequence")
def split_to_sequence(
    data: Array, split: Array | None = None, *, axis: int, keepdims: int
) -> list[Array]:
    axis = checked_axis(axis, data.ndim)
    if split is None and not keepdims:
        return [data[along(axis, index)] for index in range(data.shape[axis])]
    if split is not None and split.ndim:
        return split_by_sizes(data, split.tolist(), axis)
    size = 1 if split is None else split.item()
    if size < 1:
        raise ValueError(f"the size of a part must be positive, not {size}")
    return [data[along(axis, slice(i, i + size))] for i in range(0, data.shape[axis], size)]


@kernel("SequenceMap")
def sequence_map(sequence: list[Array], *others: Any, body: Subgraph) -> tuple[list[Array], ...]:
    if any(isinstance(other, list) and len(other) != len(sequence) for other in others):
        raise ValueError("the sequences must have the same length")
    results: tuple[list[Array], ...] = tuple([] for _ in body.graph.outputs)
    for index, item in enumerate(sequence):
        check_deadline()
        outputs = body(item, *(x[index] if isinstance(x, list) else x for x in others))
        for result, output in zip(results, outputs, strict=True):
            result.append(output)
    return results


@kernel("Optional")
def optional(value: Any = None, *, type: object) -> Any:
    return value


@kernel("OptionalHasElement")
def optional_has_element(value: Any = None) -> Array:
    return np.array(value is not None)


@kernel("OptionalGetElement")
def optional_get_element(value: Any) -> Any:
    if value is None:
        raise ValueError("the optional is empty")
    return value
