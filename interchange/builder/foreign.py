"""Lifts the nodes whose operators onnx does not define: onnxruntime's, and users' own."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from interchange.builder.calls import record
from interchange.builder.expression import Term, ancestors
from interchange.builder.inference.microsoft import infer_microsoft
from interchange.builder.types import Type
from interchange.builder.upgrades.retired import RETIRED
from interchange.builder.value import Value
from interchange.errors import BuildError, ModelError
from interchange.graph.queries import node_label
from interchange.operators import traits


class Guesses:
    """The tensors whose element types neither we nor the file can tell."""

    def __init__(self) -> None:
        self.producers: dict[ir.Value, ir.Node] = {}
        self._terms: dict[Term, ir.Value] = {}

    def blame(self, values: Iterable[Value | None], problem: str) -> None:
        """Raises if a problem with these values may come from a guess, and not from the file."""
        behind = ancestors(x.term for x in values if x is not None)[0] if self._terms else []
        for term in filter(self._terms.__contains__, reversed(behind)):
            node = self.producers[value := self._terms[term]]
            raise ModelError(
                f"The type of {value.name!r} is unknown: the file does not declare it, and it "
                f"comes from {node_label(node)}, whose operator {node.op_type} of "
                f"{node.domain or 'ai.onnx'!r} onnxloom does not know. Declare it in the graph's "
                f"value_info. With {term.type.dtype} in its place, {problem}"
            )

    def follow(self, node: ir.Node, environment: Mapping[ir.Value, Value]) -> None:
        """Notes a lifted node's guesses, and holds what follows from any against the file."""
        for value in node.outputs if self.producers else ():
            if (y := environment.get(value)) is None:
                continue
            if value in self.producers:
                self._terms[y.term] = value
            elif (declared := Type.declared(value, y.dtype).dtype) != y.dtype:
                self.blame([y], f"{value.name!r} would be {y.dtype}, not {declared}.")


def lift_foreign(
    node: ir.Node,
    inputs: Sequence[Value | None],
    attributes: Mapping[str, Any],
    count: int,
    opset: int,
    guesses: Guesses,
) -> Sequence[Value]:
    """The first `count` outputs of a node."""
    domain, op_type = node.domain, node.op_type
    if not domain and op_type in RETIRED:
        return [RETIRED[op_type](*inputs, **{**traits(node).defaults, **attributes})]
    if any(map(callable, attributes.values())):
        raise BuildError(f"onnxloom does not know how {op_type} calls its subgraphs.")
    terms = [None if value is None else value.term for value in inputs]
    while terms and terms[-1] is None:
        terms.pop()
    if types := infer_microsoft(domain, op_type, terms, attributes, count):
        return record(op_type, terms, attributes, types, domain=domain, version=opset)
    # A float is the safer guess: a gradient that reaches it asks for a rule, and does not stop.
    given = sorted((term.type for term in terms if term), key=lambda of: not of.is_float)
    guess = given[0].dtype if given else np.dtype(np.float32)
    types = [Type.declared(value, guess) for value in node.outputs[:count]]
    guesses.producers.update((value, node) for value in node.outputs if value.type is None)
    return record(op_type, terms, attributes, types, domain=domain, version=opset)
