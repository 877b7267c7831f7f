"""The errors of runtimes in our words: the node, the cause and a remedy."""

import re
from collections.abc import Mapping

import onnx_ir as ir

from interchange.errors import BackendError, Error, ExecutionError, ModelError
from interchange.graph.queries import all_nodes, node_label
from interchange.operators.schemas import find_schema

NOT_EMPTY = "must not be empty"
"""Ends the name of a node that is there to fail on an empty input."""

_TRY_REFERENCE = "The 'reference' backend runs every standard operator."
_NOT_STANDARD = (
    "Check its spelling and the opset. For a custom operator, give onnxruntime the option "
    "custom_ops_library=PATH, or the 'reference' backend a kernel with executor.register_kernel."
)


def explain_onnxruntime(error: object, model: ir.Model, runtime: str) -> Error:
    """One of onnxruntime's errors, without its C++ context and with the node's name in front."""
    text = " ".join(str(error).split())
    if found := re.search(rf"Name:'([^']*) {NOT_EMPTY}'", text.rpartition("running")[2]):
        return empty_input(found[1], "onnxruntime would abort the process")
    if found := re.search(r"IR version: (\d+), max supported IR version: (\d+)", text):
        return ModelError(
            f"The model has IR version {found[1]}, and {runtime} reads up to {found[2]}. Upgrade "
            f"onnxruntime, save the model with ir_version={found[2]}, or use the 'reference' "
            "backend."
        )
    if found := re.search(r"Opset (\d+) is under.* domain (\S*) is till opset (\d+)", text):
        return ModelError(
            f"The model uses opset {found[1]} of {found[2] or 'ai.onnx'}, and {runtime} supports "
            f"up to {found[3]}. Upgrade onnxruntime, export at an older opset, or use the "
            "'reference' backend."
        )
    if found := re.search(r"No Op registered for (\S+)|:(\w+)\(-?\d+\) is not a registered", text):
        return unknown_operator(model, found[1] or found[2], runtime)
    if found := re.search(r"implementation for (\w+)\((\d+)\) node with name '(.*)'", text):
        return ExecutionError(
            f"{found[3]} ({found[1]}-{found[2]}): {runtime} has no kernel for this operator with "
            f"these element types. {_TRY_REFERENCE}"
        )
    if found := re.search(r".*running Scan node\. Name:'(.*?)' .*Invalid dim0_offset of 0", text):
        return ExecutionError(
            f"{found[1]} (Scan): {runtime} cannot run a Scan of no steps. Feed at least one (a row "
            "may still have length 0), or use the 'reference' backend."
        )
    # The innermost node is named last.
    if found := re.search(r".*running (\w+) node\. Name:'(.*?)' Status Message: (.*)", text):
        return ExecutionError(f"{found[2]} ({found[1]}): {_without_source(found[3])}")
    return ExecutionError(f"{runtime} cannot run the model: {_without_source(text)}")


def _without_source(text: str) -> str:
    text = re.sub(r"\[ONNXRuntimeError\] : \d+ : \w+ : ", "", text)
    text = re.sub(r"\S+\.(?:cc|h|cu|cpp):\d+ .* was false\. (?=\S)", "", text)
    text = re.sub(r"\S+\.(?:cc|h|cu|cpp):\d+ [^(]*\(.*?\)(?: const)?(?: \[with .*?\])? ", "", text)
    return text.strip().rstrip(".") + "."


def explain_openvino(error: Exception, model: ir.Model, version: str) -> Error:
    """One of OpenVINO's errors, without its C++ context."""
    runtime = f"OpenVINO {version}"
    if found := re.search(r"No conversion rule found for operations: (?:\S*\.)?(\w+)", str(error)):
        return unknown_operator(model, found[1], runtime)
    noise = re.compile(r"Exception from \S+|Check '.*' failed at \S+|FrontEnd API failed with \w+:")
    text = " ".join(noise.sub("", str(error)).split())[:600]
    if "is not registered in the OpenVINO Runtime" in text:
        return BackendError(f"{runtime}: {text}. See 'onnxloom backends'.")
    return ExecutionError(f"{runtime} cannot run the model: {text.rstrip('.')}.")


def empty_input(label: str, outcome: str) -> Error:
    return ExecutionError(
        f"{label}: its input is an empty batch or sequence, on which {outcome}. "
        "Leave empty inputs out, or use the 'reference' backend."
    )


def unknown_operator(model: ir.Model, op_type: str, runtime: str) -> Error:
    node = next((node for node in all_nodes(model) if node.op_type == op_type), None)
    if node is None:
        return ModelError(f"{runtime} does not know the operator {op_type}.")
    opsets: Mapping[str, int] = model.opset_imports
    opset = opsets.get(node.domain, 1)
    is_standard = find_schema(node.domain, op_type, opset) is not None
    remedy = _TRY_REFERENCE if is_standard else _NOT_STANDARD
    return ModelError(
        f"{node_label(node)} ({op_type}): unknown operator for {runtime}, in opset {opset} of the "
        f"domain {node.domain or 'ai.onnx'!r}. {remedy}"
    )
