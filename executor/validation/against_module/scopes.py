"""The layer that a node comes from, where one of PyTorch's exporters has written that down."""

import re
from collections.abc import Collection

import onnx_ir as ir

from executor.validation.graphs.draws import STANDS_FOR
from interchange.graph.scopes import declared_scopes


def declared_layer(node: ir.Node | None, layers: Collection[str]) -> str | None:
    """The innermost of `layers` that a node's metadata or its name mentions."""
    if node is None:
        return None
    if (scopes := declared_scopes(node)) is not None:
        return next((scope for scope in reversed(scopes) if scope in layers), None)
    # The tracing exporter writes /layer1/layer1.0/relu_1/Relu for the second call of layer1.0.relu.
    name = node.meta[STANDS_FOR][0] if STANDS_FOR in node.meta else node.name or ""
    if not name.startswith("/"):
        return None
    layer = ""
    for part in name.split("/")[1:-1]:
        endings = (f".{part}", "." + re.sub(r"_\d+$", "", part))
        found = [each for each in layers if each != layer and f".{each}".endswith(endings)]
        if not found:
            return None
        layer = min(found, key=lambda each: (not each.startswith(layer), len(each)))
    return layer
