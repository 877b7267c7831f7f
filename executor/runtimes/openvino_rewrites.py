"""The workarounds that change a graph before OpenVINO gets it; see `quirks`."""

from dataclasses import replace
from functools import partial

import onnx_ir as ir

from executor.runtimes.quirks import takes_lengths
from interchange.builder.leaves import constant
from interchange.errors import ExecutionError
from interchange.graph.constants import constant_tensor
from interchange.graph.queries import all_nodes, node_label
from interchange.transforms.forms.recurrent import one_direction_each
from interchange.transforms.rewriting import Rewriter, rewrite


def unshare_square_weights(model: ir.Model) -> None:
    """Gives a copy to each node that transposes a square weight which others read too.

    OpenVINO packs a weight once, and would use that for the plain and the transposed product alike.
    """
    rewriter = Rewriter(model)
    for node in list(all_nodes(model)):
        index = node.attributes.get_int("transB", 0)
        if (index or node.op_type == "Transpose") and (weight := node.inputs[index]) is not None:
            tensor = constant_tensor(weight) if len(weight.uses()) > 1 else None
            if (
                tensor is not None
                and len(tensor.shape) > 1
                and tensor.shape[-1] == tensor.shape[-2]
            ):
                for copy in rewriter.insert(node, partial(constant, tensor.numpy())):
                    node.replace_input_with(index, copy)


def split_ragged_recurrences(model: ir.Model) -> bool:
    """Leaves no bidirectional node that takes lengths. Returns whether any node takes them.

    With dynamic shapes, OpenVINO's fused kernels ignore the lengths. Its plain loops do not, but
    only a node of one direction can be turned into one.
    """
    rewrite(model, replace(one_direction_each, when=_is_ragged_both_ways))
    if node := next(filter(_is_ragged_both_ways, all_nodes(model)), None):
        raise ExecutionError(
            f"{node_label(node)} ({node.op_type}): OpenVINO would ignore its lengths, and the "
            "types of its inputs are too unclear to work around that. Use the 'cpu' backend."
        )
    return any(map(takes_lengths, all_nodes(model)))


def _is_ragged_both_ways(node: ir.Node) -> bool:
    is_ragged = not node.domain and takes_lengths(node)
    return is_ragged and node.attributes.get_string("direction") == "bidirectional"
