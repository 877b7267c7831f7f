"""Makes a model return tensors from its middle."""

from collections.abc import Iterable

import onnx_ir as ir

from interchange.graph.editing import discard_unused
from interchange.graph.queries import find_values


def expose(model: ir.Model, names: Iterable[str]) -> None:
    """Makes the named tensors of the main graph its only outputs, in place.

    Nodes and weights that they do not need are dropped. Inputs stay, so the same feeds fit.
    """
    graph = model.graph
    wanted = find_values(graph, names)
    graph.outputs.clear()
    graph.outputs.extend(wanted)
    discard_unused([*graph.initializers.values(), *(v for node in graph for v in node.outputs)])
