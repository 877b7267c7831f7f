"""The forms of operators before opset 18, for nodes that go into a model which is that old.

Each function gives None where the old operator cannot be shown to mean the same.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from interchange.builder.downgrades import Spelling
from interchange.builder.expression import Term
from interchange.builder.known_values import exact_value, known_sizes
from interchange.builder.leaves import constant
from interchange.operators import traits
from interchange.operators.schemas import MOVED_TO_INPUTS

_Form: TypeAlias = Callable[[Spelling, Sequence[Term]], Spelling | None]


def in_old_opset(node: Spelling, outputs: Sequence[Term], opset: int) -> Spelling | None:
    """Takes a node back through each change since `opset`, the latest first."""
    changes = dict(_CHANGES.get(node.op_type, {}))
    if node.op_type in MOVED_TO_INPUTS:
        since, names = MOVED_TO_INPUTS[node.op_type]
        changes[since] = partial(_inputs_as_attributes, names)
    forms = [changes[since] for since in sorted(changes, reverse=True) if opset < since]
    for form in (*forms, _axes_from_the_front) if opset < 11 else forms:
        if (older := form(node, outputs)) is None:
            return None
        node = older
    return node


def _changed(node: Spelling, *dropped: str, **added: Any) -> Spelling:
    kept = {name: value for name, value in node.attributes.items() if name not in dropped}
    return node._replace(attributes=kept | added)


def _input(node: Spelling, index: int) -> Term | None:
    return node.inputs[index] if index < len(node.inputs) else None


def _shape(node: Spelling) -> Sequence[Any] | None:
    return first.type.shape if (first := _input(node, 0)) else None


def _inputs_as_attributes(names: Sequence[str], node: Spelling, _: Any) -> Spelling | None:
    moved: dict[str, Any] = {}
    for index, term in enumerate(node.inputs[1:]):
        if term is None:
            continue
        if (array := exact_value(term)) is None:
            return None
        if index >= len(names):  # Only the steps of a Slice can be left out, if they are all 1.
            if index != 3 or (array != 1).any():
                return None
        elif names[index] in ("max", "min", "value"):
            if np.float32(array.item()) != array:
                return None
            moved[names[index]] = float(array.item())
        elif array.size:
            moved[names[index]] = tuple(array.ravel().tolist())
        elif not traits(node).reduces:
            return None
    dropped = ["noop_with_empty_axes"] if "axes" in moved else []
    return _changed(node, *dropped, **moved)._replace(inputs=node.inputs[:1])


def _axes_from_the_front(node: Spelling, outputs: Sequence[Term]) -> Spelling | None:
    """Before opset 11 no axis could be negative, and bodies had stricter rules for shapes."""
    if traits(node).control_flow:
        return None
    # The axes of Unsqueeze are those of its result, which is the one with more of them.
    shapes = _shape(node), outputs[0].type.shape
    for name in node.attributes.keys() & {"axis", "axes"}:
        if ((axes := np.array(node.attributes[name])) < 0).any():
            if shapes[0] is None or shapes[1] is None:
                return None
            rank = len(shapes[0]) if name == "axis" else max(len(shapes[0]), len(shapes[1]))
            counted = (axes % rank).tolist()
            node = _changed(node, **{name: tuple(counted) if axes.ndim else counted})
    return node


def _reshape(node: Spelling, _: Any) -> Spelling | None:
    """Without `allowzero`, a size of 0 is copied from the input. That must come to the same."""
    shape, sizes = _shape(node), known_sizes(node.inputs[1])
    is_filled = shape is not None and all(isinstance(size, int) and size for size in shape)
    is_same = sizes is not None and all(
        (isinstance(size, int) and size) or (size is not None and size in (shape or ())[at:][:1])
        for at, size in enumerate(sizes)
    )
    return _changed(node, "allowzero") if is_filled or is_same else node


def _split(node: Spelling, outputs: Sequence[Term]) -> Spelling | None:
    if "num_outputs" not in node.attributes:
        return node
    axis = node.attributes.get("axis", 0)
    sizes = [term.type.shape and term.type.shape[axis] for term in outputs]
    if not all(isinstance(size, int) for size in sizes):
        return None
    given = constant(np.array(sizes, np.int64)).term
    return _changed(node, "num_outputs")._replace(inputs=[node.inputs[0], given])


def _along_the_last_axis(node: Spelling, _: Any) -> Spelling | None:
    """All the axes from `axis` on formed one distribution."""
    axis, shape = node.attributes.get("axis", -1), _shape(node)
    return _changed(node, axis=axis) if axis == -1 or axis + 1 == len(shape or ()) else None


def _resize_11(node: Spelling, _: Any) -> Spelling:
    roi, scales = (_input(node, i) or constant(np.empty(0, np.float32)).term for i in (1, 2))
    return node._replace(inputs=[node.inputs[0], roi, scales, *node.inputs[3:]])


def _resize_10(node: Spelling, _: Any) -> Spelling | None:
    mode, scales = node.attributes.get("mode", "nearest"), exact_value(node.inputs[2])
    floors = mode == "nearest" and node.attributes.get("nearest_mode") == "floor"
    is_plain = mode == "linear" or floors
    is_asymmetric = node.attributes.get("coordinate_transformation_mode") == "asymmetric"
    if scales is None or not scales.size or scales.min() < 1 or not is_plain or not is_asymmetric:
        return None
    older = _changed(node, "coordinate_transformation_mode", "nearest_mode", "cubic_coeff_a")
    return older._replace(inputs=[node.inputs[0], node.inputs[2]])


def _dropout(node: Spelling, _: Any) -> Spelling | None:
    mode = False if _input(node, 2) is None else exact_value(node.inputs[2])
    if mode is None or np.any(mode):
        return None
    return _changed(node, "seed")._replace(inputs=node.inputs[:1])


def _gemm(node: Spelling, outputs: Sequence[Term]) -> Spelling:
    bias = _input(node, 2) or constant(0, outputs[0].type.dtype).term
    return node._replace(inputs=[*node.inputs[:2], bias])


def _top_k(node: Spelling, _: Any) -> Spelling | None:
    k = exact_value(node.inputs[1])
    return None if k is None else _changed(node, k=k.item())._replace(inputs=node.inputs[:1])


def _slice(node: Spelling, _: Any) -> Spelling | None:
    if (given := _input(node, 3)) is None:
        return node
    if (axes := exact_value(given)) is None or not (shape := _shape(node)):
        return node if axes is not None and axes.min() >= 0 else None
    counted = constant(axes % len(shape)).term
    return node._replace(inputs=[*node.inputs[:3], counted, *node.inputs[4:]])


def _roi_align(node: Spelling, _: Any) -> Spelling | None:
    name = "coordinate_transformation_mode"
    return _changed(node, name) if node.attributes.get(name) == "output_half_pixel" else None


def _undilated(node: Spelling, _: Any) -> Spelling:
    return _changed(node, "dilations") if set(node.attributes.get("dilations", ())) == {1} else node


# For each operator, the opsets that changed it and the form that it had before each.
_CHANGES: dict[str, dict[int, _Form]] = {
    "AveragePool": {18: _undilated},
    "Dropout": {12: _dropout},
    "Gemm": {11: _gemm},
    "MaxPool": {10: _undilated},
    "OneHot": {11: lambda *_: None},  # A negative index did not count from the end.
    "Reshape": {14: _reshape},
    "Resize": {
        13: _resize_11,
        11: _resize_10,
        10: lambda node, _: node._replace(op_type="Upsample"),
    },
    "RoiAlign": {16: _roi_align},
    "Slice": {11: _slice},
    "Split": {18: _split, 13: partial(_inputs_as_attributes, ["split"])},
    "TopK": {10: _top_k},
    **{name: {13: _along_the_last_axis} for name in ("Hardmax", "LogSoftmax", "Softmax")},
}
