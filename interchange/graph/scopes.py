"""The layer that a node comes from, as exporters write it down, and the names that follow."""

import ast
import re
from contextlib import suppress
from itertools import pairwise

import onnx_ir as ir

from interchange.graph.constants import stored_tensor, stored_values
from interchange.graph.moves import readers

_SCOPES = "pkg.torch.onnx.name_scopes"
_PART = re.compile(r"(/part(_\d+)?)+$")  # What a rewrite has made of a node.
_FUSION = re.compile(r"^fused |(/\w*Fusion\w*)+/?$")  # What onnxruntime adds to a name.
# As exporters call a weight that they have transposed or folded.
_MADE_UP = re.compile(r"(onnx::\w+?_|val_|_v_)?\d+(?P<rest>_\w+)?")


def declared_scopes(node: ir.Node) -> list[str] | None:
    """The layers around a node, outermost first, if its metadata lists them."""
    with suppress(KeyError, ValueError, SyntaxError, TypeError):
        return list(ast.literal_eval(node.metadata_props[_SCOPES])[:-1])  # Then the operation.
    return None


def layer_path(node: ir.Node) -> str | None:
    """Such as `encoder.layer.0.output.dense`. A fused node may have it in its output's name."""
    if scopes := declared_scopes(node):
        return scopes[-1] or None
    for name in (node.name or "", node.outputs[0].name or ""):
        if parts := _FUSION.sub("", _PART.sub("", name)).strip("/").split("/")[:-1]:
            # A member of a container repeats the container's name: `/blocks.0/blocks.0.1/`.
            pairs = pairwise([*parts, ""])
            return ".".join(part for part, inner in pairs if not inner.startswith(f"{part}."))
    return None


def first_call(path: str) -> str:
    """PyTorch's tracing exporter calls a layer `fc_1` when it meets `fc` again."""
    return re.sub(r"_\d+$", "", path)


def is_made_up(name: str) -> bool:
    return bool(_MADE_UP.fullmatch(name))


def is_inside_rewrite(value: ir.Value) -> bool:
    """The results of a rewrite keep their names, and only its inner tensors get new ones."""
    return bool(_PART.search(value.name or ""))


def readable_names(model: ir.Model) -> dict[str, str]:
    """For each weight with a made-up name, one from the path of its layer, if only it has that."""
    values = [value for graph in model.graphs() for value in stored_values(graph)]
    found: dict[str, list[str]] = {}
    for value in values:
        match = _MADE_UP.fullmatch(value.name or "")
        if match and (tensor := stored_tensor(value)) is not None and len(tensor.shape):
            paths = {path for node, _ in readers(value) if (path := layer_path(node))}
            if (path := min(paths, default="")) and all(path in (p, first_call(p)) for p in paths):
                rest = re.sub(r"_merged_\d+", "", match["rest"] or "")
                found.setdefault(f"{path}.weight{rest}", []).append(value.name or "")
    taken = {value.name for value in values}
    return {own[0]: name for name, own in found.items() if len(own) == 1 and name not in taken}
