"""Makes a model return tensors from its middle."""

from collections.abc import Iterable

import onnx_ir as ir

from interchange.graph.extraction import ancestors, entries
from interchange.graph.queries import find_values


def expose(model: ir.Model, names: Iterable[str]) -> None:
    """Makes the named tensors of the main graph its only outputs, in place.

    Nodes and weights that they do not need are dropped. Inputs stay, so the same feeds fit.
    """
    graph = model.graph
    wanted = find_values(graph, names)
    graph.outputs.clear()
    graph.outputs.extend(wanted)

    kept = ancestors(list(graph), wanted)
    graph.remove(set(graph).difference(kept))
    needed = {*graph.inputs, *wanted, *entries(kept)}
    for name in [name for name, value in graph.initializers.items() if value not in needed]:
        del graph.initializers[name]
