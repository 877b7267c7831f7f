import numpy as np
import pytest

import interchange as ix
from interchange import op
from tests.support.gradient_cases import normal
from tests.support.gradients import assert_gradients


def mapped(sequence, x):
    """The total is both an input of the map and a capture of its body."""
    total = op.reduce_sum(x, keepdims=0)
    return op.sequence_map(sequence, total, body=lambda a, b: op.sin(a * b) * total)[0]


SEQUENCE_EDITS = {
    "insert at the end": lambda s, x: op.sequence_insert(s, op.sin(x)),
    "insert in front": lambda s, x: op.sequence_insert(s, op.sin(x), 0),
    "insert from the end": lambda s, x: op.sequence_insert(s, op.sin(x), -1),
    "erase the last": lambda s, x: op.sequence_erase(s),
    "erase from the end": lambda s, x: op.sequence_erase(s, np.int32(-2)),
    "pick twice": lambda s, x: op.sequence_construct(op.sequence_at(s, -1), op.sequence_at(s, 1)),
    "map": mapped,
    "optional": lambda s, x: op.optional_get_element(op.optional(s)),
}


@pytest.mark.parametrize("edit", SEQUENCE_EDITS)
def test_sequences_of_unequal_tensors(edit):
    x = ix.input("x", "float32", ["time", 3])
    edited = SEQUENCE_EDITS[edit](op.split_to_sequence(x * x, [1, 3]), x)
    model = ix.build({"y": op.concat_from_sequence(edited, axis=-2)})
    assert_gradients(model, {"x": normal(4, 3)}, order=2)


def test_splitting_and_stacking_on_a_new_axis():
    x = ix.input("x", "float32", ["time", 3])
    columns = op.split_to_sequence(op.sin(x), axis=1, keepdims=0)
    model = ix.build({"y": op.concat_from_sequence(columns, axis=0, new_axis=1)})
    assert_gradients(model, {"x": normal(4, 3)}, order=2)
