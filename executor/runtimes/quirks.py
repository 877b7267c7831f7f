"""The known limits and faults of onnxruntime and OpenVINO, and what is done about each.

Guards turn a crash or garbage into an error, and are always on. Workarounds turn a wrong result
into the right one. `compare` switches those off, since it judges a runtime as others deploy it.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx_ir as ir

from executor.runtimes.explanations import NOT_EMPTY
from interchange.errors import ExecutionError, InputError
from interchange.graph.insertion import Inserter
from interchange.graph.queries import all_nodes, declared_shape
from interchange.tensors import Array

RECURRENT = ("LSTM", "GRU", "RNN")
# These never clip an LSTM's cell state, so that open question cannot explain their results.
CLIP_AS_THE_REFERENCE = ("onnxruntime", "OpenVINO")
_SATURATING = ("ConvInteger", "MatMulInteger", "QLinearConv", "QLinearMatMul")
# For the operators that abort on an empty input, a Reshape that keeps the sizes which matter.
_KEPT_SIZES = {"LSTM": [-1, 0, 0], "DynamicQuantizeLSTM": [-1, 0, 0], "GRU": [0, 0, -1]}


def known_fault(runtime: str, node: ir.Node) -> str | None:
    """What is known against a runtime's kernel for this node, to go with a fault that is found."""
    if runtime == "OpenVINO" and _takes_lengths(node):
        return (
            "OpenVINO ignores sequence_lens when shapes are dynamic. Fix the shapes before you "
            "deploy; onnxloom's own sessions work around it."
        )
    if runtime == "onnxruntime" and _scatters_with_reduction(node):
        return (
            "If indices repeat: onnxruntime loses updates on several threads. Use one thread, as "
            "onnxloom's own sessions do for such a model."
        )
    if runtime == "onnxruntime" and node.op_type in _SATURATING:
        return (
            "On x86 processors without VNNI, its products of uint8 and int8 saturate. Quantise "
            "with reduce_range=True or uint8 weights, or set session.x64quantprecision=1."
        )
    return None


# onnxruntime


def needs_one_thread(model: ir.Model) -> bool:
    """ScatterND with a reduction loses updates to repeated indices on two or more threads."""
    return any(map(_scatters_with_reduction, all_nodes(model)))


def _scatters_with_reduction(node: ir.Node) -> bool:
    return node.op_type == "ScatterND" and node.attributes.get_string("reduction", "none") != "none"


def guard_onnxruntime(model: ir.Model) -> None:
    """LSTM aborts the process on an empty batch, and GRU on any empty input.

    A Reshape that changes nothing goes before each: it copies no data, and fails when the sizes
    that it is told to keep include a zero.
    """
    for node in list(filter(may_abort_onnxruntime, all_nodes(model))):
        inputs = [node.inputs[0], _KEPT_SIZES[node.op_type]]
        guard = Inserter(node, "guard").node("Reshape", inputs, {})
        guard.name = f"{node.name} ({node.op_type}) {NOT_EMPTY}"
        node.replace_input_with(0, guard.outputs[0])


def may_abort_onnxruntime(node: ir.Node) -> bool:
    if node.op_type not in _KEPT_SIZES or not node.inputs or (x := node.inputs[0]) is None:
        return False
    shape = declared_shape(x) if x.is_graph_input() else None
    return not shape or not all(isinstance(size, int) and size for size in shape)


# OpenVINO


def guard_openvino(model: ir.Model) -> None:
    """Refuses the inputs and outputs that it cannot pass."""
    for value in (*model.graph.inputs, *model.graph.outputs):
        if value.type and not isinstance(value.type, ir.TensorType):
            raise ExecutionError(f"OpenVINO takes and gives only tensors, unlike {value.name!r}.")
        if value.dtype == ir.DataType.STRING:  # It corrupts the heap.
            raise ExecutionError(f"OpenVINO cannot pass strings, as {value.name!r} needs.")


def check_openvino_integers(name: str, feed: Array) -> None:
    """It computes with 32-bit integers whatever the model says."""
    if feed.size and not -(2**31) <= feed.min() <= feed.max() < 2**31:
        raise InputError(
            f"Input {name!r} holds integers beyond 32 bits, which OpenVINO would wrap around. "
            "Use the 'cpu' backend."
        )


def saturates(runtime: str, arrays: Iterable[Array]) -> bool:
    """Whether these hold the huge integers that mean "to the end", which OpenVINO narrows.

    That is harmless within a model, where only Slice reads them, but shows on a node alone.
    """
    return runtime == "OpenVINO" and any(
        x.dtype == np.int64 and x.size <= 16 and (np.abs(x.astype(float)) > 9.2e18).any()
        for x in arrays
    )


def unshare_square_weights(model: ir.Model) -> None:
    """Gives a copy to each node that transposes a square weight which others read too.

    OpenVINO packs a weight once, and would use that for the plain and the transposed product alike.
    """
    for node in list(all_nodes(model)):
        is_gemm = node.op_type == "Gemm" and node.attributes.get_int("transB") == 1
        index = 1 if is_gemm else 0
        if (is_gemm or node.op_type == "Transpose") and (weight := node.inputs[index]) is not None:
            tensor = None if weight.is_graph_input() else ir.convenience.get_const_tensor(weight)
            shape = () if tensor is None else tensor.shape.numpy()
            if (
                tensor is not None
                and len(shape) > 1
                and shape[-1] == shape[-2]
                and len(weight.uses()) > 1
            ):
                node.replace_input_with(index, Inserter(node, "copy").constant(tensor.numpy()))


def split_ragged_recurrences(model: ir.Model) -> bool:
    """Leaves no bidirectional node that takes lengths. Returns whether any node takes them.

    With dynamic shapes, OpenVINO's fused kernels ignore the lengths. Its plain loops do not, but
    only a node of one direction can be turned into one.
    """
    ragged = list(filter(_takes_lengths, all_nodes(model)))
    for node in ragged:
        if node.attributes.get_string("direction") == "bidirectional":
            add = Inserter(node, "direction")
            halves = [_one_direction(add, node, index).outputs for index in (0, 1)]
            state_axis = node.attributes.get_int("layout", 0)
            axes = (state_axis + 1, state_axis, state_axis)
            add.replace_anchor(
                [add("Concat", a, b, axis=axis) for a, b, axis in zip(*halves, axes, strict=False)]
            )
    return bool(ragged)


def _takes_lengths(node: ir.Node) -> bool:
    return node.op_type in RECURRENT and len(node.inputs) > 4 and node.inputs[4] is not None


def _one_direction(add: Inserter, node: ir.Node, index: int) -> ir.Node:
    state_axis = node.attributes.get_int("layout", 0)
    axes = (None, 0, 0, 0, None, state_axis, state_axis, 0)
    inputs = [
        value if value is None or axis is None else add("Gather", value, [index], axis=axis)
        for value, axis in zip(node.inputs, axes, strict=False)
    ]
    attributes: dict[str, Any] = {**node.attributes, "direction": ("forward", "reverse")[index]}
    if activations := node.attributes.get_strings("activations"):
        attributes["activations"] = np.array_split(np.array(activations), 2)[index].tolist()
    return add.node(node.op_type, inputs, attributes, len(node.outputs))
