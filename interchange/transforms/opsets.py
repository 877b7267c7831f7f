"""Moves a model to another opset of the default domain, one node at a time."""

import onnx_ir as ir
from onnx.defs import OpSchema
from onnx_ir.passes.common import LiftConstantsToInitializersPass

from interchange.builder.calls import NEWEST_OPSET
from interchange.builder.downgrades import Spelling
from interchange.builder.targets import OpsetError, ir_version, schema_accepts
from interchange.builder.upgrades import find_upgrade
from interchange.errors import InputError, ModelError
from interchange.graph.constants import is_constant_node, stored_tensor
from interchange.graph.editing import hide_unfeedable_inputs
from interchange.graph.inlining import inline_functions
from interchange.graph.queries import node_label, subgraphs
from interchange.operators.schemas import find_schema
from interchange.transforms.rewriting import Rewriter

OLDEST_TARGET = 7
"""Older opsets broadcast by other rules, and runtimes no longer load them."""


def set_opset(model: ir.Model, opset: int) -> None:
    """Works in place. Only the nodes whose form differs are replaced."""
    if not OLDEST_TARGET <= opset <= NEWEST_OPSET:
        raise InputError(f"The opset must be from {OLDEST_TARGET} to {NEWEST_OPSET}, not {opset}.")
    source = model.opset_imports.get("", opset)
    if source > NEWEST_OPSET:
        raise ModelError(f"The model has opset {source}, and onnx knows up to {NEWEST_OPSET}.")
    hide_unfeedable_inputs(model)
    functions = [f for f in model.functions.values() if "" in f.opset_imports]
    if any(_differs(n, f.opset_imports[""], opset) for f in functions for n in f.all_nodes()):
        inline_functions(model)  # A function has no types of its own to convert it by.
        source = model.opset_imports[""]

    rewriter = Rewriter(model, opset)
    # From the end, so that a constant which becomes an attribute is gone before its turn comes.
    for node in list(model.graph.all_nodes())[::-1]:
        if node.graph is not None and _differs(node, source, opset):
            _convert(rewriter, node, source, opset)
    for imports in (model.opset_imports, *(function.opset_imports for function in functions)):
        imports[""] = opset
    if opset < 9:  # A Constant held only floats.
        LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    # Runtimes that need an older opset refuse a newer IR version too.
    least = 4 if opset < source and not model.functions else model.ir_version
    model.ir_version = max(least, ir_version(model.opset_imports))


def _differs(node: ir.Node, source: int, target: int) -> bool:
    """Whether a node may need another form. One that onnx does not define has only one."""
    old, new = (find_schema("", node.op_type, opset) for opset in (source, target))
    if node.domain or old is None or (new and new.since_version == old.since_version):
        return False
    return target < source or new is None or not _still_holds(node, old, new)


def _still_holds(node: ir.Node, old: OpSchema, new: OpSchema) -> bool:
    """Whether a later version takes a node as it is, and gives it the same meaning."""
    if new.deprecated or not node.attributes.keys() <= new.attributes.keys():
        return False
    if find_upgrade(old) is None:
        return True
    before, after = (
        [f.name for f in (*s.inputs[: len(old.inputs)], *s.outputs)] for s in (old, new)
    )
    is_alike = before == after and old.outputs[-1].type_str == new.outputs[-1].type_str
    return is_alike and find_upgrade(new) is not None


def _convert(rewriter: Rewriter, node: ir.Node, source: int, opset: int) -> None:
    refusal = f"{node_label(node)} ({node.op_type}) cannot be written in opset {opset}"
    if is_constant_node(node):
        if "value" not in node.attributes and (tensor := stored_tensor(node.outputs[0])):
            node.attributes.clear()
            node.attributes.add(ir.AttrTensor("value", tensor))
    elif opset < source and any(True for _ in subgraphs(node)):
        # Its bodies are converted where they stand, so that their tensors keep their names.
        inputs, outputs = (
            [rewriter.terms.get(v) if v else None for v in s] for s in (node.inputs, node.outputs)
        )
        if opset < 11 or not schema_accepts(
            Spelling(node.op_type, inputs, node.attributes), outputs, opset
        ):
            raise ModelError(
                f"{refusal}, which restricts its types and shapes. Choose a later one."
            )
    else:
        try:
            rewriter.respell(node)
        except OpsetError as error:
            raise ModelError(f"{refusal}. It needs opset {error.needed} or later.") from None
