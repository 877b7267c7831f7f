"""Takes one side of the Ifs that an input of the model switches."""

import onnx_ir as ir
from onnx_ir.passes.common import NameFixPass

from interchange.graph.editing import discard_unused, replace_node
from interchange.graph.queries import subgraphs


def take_branch(model: ir.Model, switch: str, value: bool) -> bool:
    """Puts each branch in the place of its If, and drops the inputs that only the others read.

    It works in place, and says whether it did: an input that anything else reads cannot go.
    """
    graph = model.graph
    given = next((x for x in graph.inputs if x.name == switch), None)
    nodes = list(given.consumers()) if given else []
    if not nodes or any("then_branch" not in node.attributes for node in nodes):
        return False
    for node in nodes:
        taken = node.attributes["then_branch" if value else "else_branch"].as_graph()
        copies = [ir.node("Identity", [result]) for result in taken.outputs]
        taken.outputs.clear()
        for name in list(taken.initializers):
            weight = taken.initializers.pop(name)
            weight.name = f"{node.name}/{name}"
            graph.register_initializer(weight)
        taken.remove(inner := list(taken))
        node.prepend([*inner, *copies])
        unread = [x for body in subgraphs(node) for n in body.all_nodes() for x in n.inputs if x]
        replace_node(node, [copy.outputs[0] for copy in copies])
        discard_unused(unread)
    for unused in [x for x in graph.inputs if not x.uses() and not x.is_graph_output()]:
        graph.inputs.remove(unused)
    NameFixPass()(model)
    return True
