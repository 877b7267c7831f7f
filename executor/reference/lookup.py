"""Finding the kernel for a node, and listing the nodes of a model that have none."""

import pkgutil
from functools import cache
from importlib import import_module

import onnx
import onnx_ir as ir

from executor.reference import kernels
from executor.reference.registry import Kernel, registered_kernel
from interchange.graph.queries import node_label
from interchange.operators.schemas import find_schema

_OLDEST_OPSET = 7
# Older models run as long as their operators mean what they mean in that opset.
_RETIRED_ATTRIBUTES = frozenset({"broadcast", "consumed_inputs"})


@cache
def import_kernels() -> None:
    for module in pkgutil.walk_packages(kernels.__path__, f"{kernels.__name__}."):
        import_module(module.name)


def find_kernel(domain: str, op_type: str, opset: int) -> Kernel | None:
    import_kernels()
    return registered_kernel(domain, op_type, opset)


def kernel_for(node: ir.Node, opset: int) -> Kernel | None:
    """The node's kernel. A standard operator has none in an opset older than itself."""
    # onnxruntime's optimiser writes LayerNormalization into models of any opset.
    is_standard = not node.domain and node.op_type != "LayerNormalization"
    if is_standard and not find_schema("", node.op_type, opset) and onnx.defs.has(node.op_type):
        return None
    if is_standard and opset < _OLDEST_OPSET and _RETIRED_ATTRIBUTES.intersection(node.attributes):
        return None
    return find_kernel(node.domain, node.op_type, opset)


def describe_unknown_operators(model: ir.Model) -> str:
    """A message that names each operator without a kernel once, with its first node."""
    found: dict[str, str] = {}
    defined = {("", "Constant", ""), *model.functions}
    graphs: list[ir.Graph | ir.Function] = [model.graph, *model.functions.values()]
    for graph in graphs:
        opsets = {**model.opset_imports, **graph.opset_imports}
        for node in graph.all_nodes():
            opset = opsets.get(node.domain, 0)
            if node.op_identifier() not in defined and not kernel_for(node, opset):
                operator = f"{node.op_type} in opset {opset} of {node.domain or 'ai.onnx'!r}"
                found.setdefault(operator, node_label(node))
    operators = "; ".join(f"{operator}, at node {label!r}" for operator, label in found.items())
    remedy = "Give the reference backend a NumPy kernel with executor.register_kernel."
    if model.opset_imports.get("", _OLDEST_OPSET) < _OLDEST_OPSET:
        remedy = f"Convert the model to opset {_OLDEST_OPSET} or newer with onnx.version_converter."
    problem = "unknown operators" if len(found) > 1 else "an unknown operator"
    return f"The model has {problem}: {operators}. {remedy}"
