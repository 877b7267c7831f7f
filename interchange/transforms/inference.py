"""What can be inferred of each tensor of a model, in its bodies too."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import cast

import numpy as np
import onnx_ir as ir

from interchange.builder.expression import Origin, Term
from interchange.builder.lifting import Environment, Lifter, lift_input
from interchange.builder.types import Type
from interchange.builder.value import Value
from interchange.errors import ModelError
from interchange.files.conversion import collector_paused
from interchange.graph.queries import dependencies
from interchange.operators.traits import UNKNOWN, traits


def infer_terms(model: ir.Model) -> dict[ir.Value, Term]:
    """The type and the known elements of each tensor.

    Past a node that is unknown or invalid, only the file's declarations can tell. A tensor that has
    none is left out.
    """
    lifter = _Inferrer(model.opset_imports, model.functions)
    typed = (v for v in model.graph.inputs if v.type or v.is_initializer())
    environment = {value: lift_input(value, model.ir_version) for value in typed}
    with collector_paused(), suppress(KeyError):  # The outputs may be among those left out.
        lifter.lift(model.graph, environment)
    return lifter.terms


@dataclass
class _Inferrer(Lifter):
    terms: dict[ir.Value, Term] = field(default_factory=dict)

    def lift(self, graph: ir.Graph, environment: Environment) -> list[Value]:
        if self.arguments or any(graph is function.graph for function in self.functions.values()):
            return super().lift(graph, environment)
        weights = list(graph.initializers.values())
        super().lift(view([], weights), environment)
        for node in graph:
            is_known = traits(node) is not UNKNOWN or node.op_identifier() in self.functions
            try:
                if is_known and all(value in environment for value in dependencies(node)):
                    super().lift(view([node]), environment)
                    continue
            except ModelError:
                pass
            for value in (value for value in node.outputs if value.type):
                declared = Type.declared(value, np.dtype(np.float32)).with_symbols()
                environment[value] = Value(Term(declared, Origin.INPUT))
        own = (*graph.inputs, *weights, *(value for node in graph for value in node.outputs))
        self.terms.update({value: environment[value].term for value in own if value in environment})
        return [environment[value] for value in graph.outputs]


def view(nodes: Sequence[ir.Node], initializers: Sequence[ir.Value] = ()) -> ir.Graph:
    """Some of a graph, to be lifted on its own."""
    return cast(ir.Graph, ir.GraphView([], [], nodes=nodes, initializers=initializers))
