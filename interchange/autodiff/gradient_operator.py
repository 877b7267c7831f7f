"""Lifts the Gradient operator of `ai.onnx.preview.training`, which no runtime implements."""

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from interchange.autodiff.backward import backpropagate
from interchange.autodiff.cotangents import or_zeros
from interchange.builder import op
from interchange.builder.expression import ancestors, name_scope
from interchange.builder.lifting import Lifter
from interchange.builder.replay import replay_call
from interchange.builder.sizes import filled, shape_of
from interchange.builder.value import Value
from interchange.errors import ModelError
from interchange.graph.queries import named_values, node_label

GRADIENT = ("ai.onnx.preview.training", "Gradient", "")


def link_gradient_operators(model: ir.Model) -> None:
    """Appends to each Gradient node's inputs the tensors that its attributes name: xs, zs, y."""
    nodes = gradient_nodes(model)
    for node in nodes:
        assert node.graph is not None
        visible = named_values(model.graph) | named_values(node.graph)
        attributes = node.attributes
        names = [*attributes.get_strings("xs", []), *attributes.get_strings("zs", [])]
        if len(names) != len(node.inputs):
            raise ModelError(
                f"{node_label(node)} (Gradient) needs one input for each of xs and zs."
            )
        for name in (*names, attributes.get_string("y", "")):
            if name not in visible:
                raise ModelError(f"{node_label(node)} (Gradient) names no known tensor: {name!r}.")
            node.resize_inputs(len(node.inputs) + 1)
            node.replace_input_with(len(node.inputs) - 1, visible[name])
    if nodes:
        model.graph.sort()


class GradientLifter(Lifter):
    """A lifter for models that `link_gradient_operators` has prepared."""

    def _call(
        self, node: ir.Node, inputs: Sequence[Any], attributes: dict[str, Any]
    ) -> Sequence[Value]:
        if node.op_identifier() != GRADIENT:
            return super()._call(node, inputs, attributes)
        count = len(inputs) // 2
        with name_scope(node_label(node)):
            y, points = _evaluated_at(inputs[-1], inputs[count:-1], inputs[:count])
            xs = points[: len(attributes["xs"])]
            # The specification leaves a y of several elements open; we differentiate its sum.
            found = backpropagate(
                [(y, filled(shape_of(y), 1, y.dtype))],
                [x.term for x in xs],
                boundary=[point.term for point in points],
            )
            return [op.identity(or_zeros(found.get(x.term), x)) for x in xs]


def _evaluated_at(
    y: Value, variables: Sequence[Value], points: Sequence[Value]
) -> tuple[Value, Sequence[Value]]:
    """`y` with its variables set to `points`, and the terms that then stand for the variables."""
    if all(a.term is b.term for a, b in zip(variables, points, strict=True)):
        return y, points
    copies = [op.identity(point) for point in points]
    terms = {a.term: b.term for a, b in zip(variables, copies, strict=True)}
    for call in ancestors([y.term], stop=terms.__contains__)[1]:
        if not terms.keys().isdisjoint(call.operands):
            for old, new in zip(call.outputs, replay_call(call, terms), strict=True):
                terms.setdefault(old, new.term)
    return Value(terms.get(y.term, y.term)), copies


def gradient_nodes(model: ir.Model) -> list[ir.Node]:
    if GRADIENT[0] not in model.opset_imports:
        return []
    return [node for node in model.graph.all_nodes() if node.op_identifier() == GRADIENT]
