"""Makes a model return tensors from its middle."""

from collections.abc import Iterable

import onnx_ir as ir

from interchange.graphs import dependencies, named_values


def expose(model: ir.Model, names: Iterable[str]) -> None:
    """Makes the named tensors of the main graph its only outputs, in place.

    Nodes and weights that they do not need are dropped. The inputs stay, so that the same feeds fit.
    """
    graph = model.graph
    values = named_values(graph)
    wanted = [values[name] for name in dict.fromkeys(names)]
    graph.outputs.clear()
    graph.outputs.extend(wanted)

    needed = {*graph.inputs, *wanted}
    unneeded = []
    for node in reversed(graph):
        if needed.isdisjoint(node.outputs):
            unneeded.append(node)
        else:
            needed.update(dependencies(node))
    graph.remove(unneeded)
    for name in [name for name, value in graph.initializers.items() if value not in needed]:
        del graph.initializers[name]
