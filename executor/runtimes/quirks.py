"""The known limits and faults of onnxruntime and OpenVINO, and what is done about each.

Guards turn a crash or garbage into an error, and are always on. Workarounds turn a wrong result
into the right one. `compare` switches those off, since it judges a runtime as others deploy it.
Those for OpenVINO that change the graph are in `openvino_rewrites`.
"""

from collections.abc import Iterable

import numpy as np
import onnx_ir as ir

from executor.runtimes.explanations import NOT_EMPTY
from interchange.errors import ExecutionError, InputError
from interchange.graph.queries import all_nodes, declared_shape
from interchange.operators import traits
from interchange.tensors import Array

# These never clip an LSTM's cell state, so that open question cannot explain their results.
CLIP_AS_THE_REFERENCE = ("onnxruntime", "OpenVINO")
# For the operators that abort on an empty input, a Reshape that keeps the sizes which matter.
_KEPT_SIZES = {"LSTM": [-1, 0, 0], "DynamicQuantizeLSTM": [-1, 0, 0], "GRU": [0, 0, -1]}


def known_fault(runtime: str, node: ir.Node) -> str | None:
    """What is known against a runtime's kernel for this node, to go with a fault that is found."""
    if runtime == "OpenVINO" and takes_lengths(node):
        return (
            "OpenVINO ignores sequence_lens when shapes are dynamic. Fix the shapes before you "
            "deploy; onnxloom's own sessions work around it."
        )
    if runtime == "onnxruntime" and _scatters_with_reduction(node):
        return (
            "If indices repeat: onnxruntime loses updates on several threads. Use one thread, as "
            "onnxloom's own sessions do for such a model."
        )
    if (
        runtime == "onnxruntime"
        and traits(node).contracts
        and len(traits(node).quantized_inputs) == 2
    ):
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
        # Plain nodes, so that opening a session need not import the builder.
        name = f"{node.name} ({node.op_type}) {NOT_EMPTY}"
        sizes = ir.node("Constant", [], {"value": ir.tensor(np.array(_KEPT_SIZES[node.op_type]))})
        guard = ir.node("Reshape", [node.inputs[0], *sizes.outputs], name=name)
        sizes.name = sizes.outputs[0].name = f"{node.name}/guard_sizes"
        guard.outputs[0].name = f"{node.name}/guard"
        node.prepend([sizes, guard])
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


def takes_lengths(node: ir.Node) -> bool:
    facts = traits(node)
    return bool(facts.states) and any(v and i in facts.lengths for i, v in enumerate(node.inputs))
