"""What a run of the reference shows about the model and about the feeds."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from executor.validation.findings import Findings
from executor.validation.graphs.prepared import PreparedModel
from executor.validation.numerics.families import REARRANGING
from executor.validation.numerics.tolerance import is_float
from interchange.graph.flow import bodies, descendants
from interchange.graph.queries import node_label
from interchange.tensors import Array

_BOUNDS = {"Sigmoid": (0, 1), "HardSigmoid": (0, 1), "Softmax": (0, 1), "Tanh": (-1, 1)}


class NonFiniteOrigin(NamedTuple):
    """A node that makes NaN or infinity out of inputs that hold none."""

    value: ir.Value
    what: str


class Observer:
    """A hook that notes which bodies ran and where NaN and infinity arose, over all samples."""

    def __init__(self, prepared: PreparedModel) -> None:
        self._prepared = prepared
        self._ran: set[ir.Graph | None] = set()
        self._flat: dict[str, set[Any] | None] = {}
        self._saturated: dict[str, bool] = {}
        self._samples = 0
        self.origins: dict[ir.Node, NonFiniteOrigin] = {}
        """For the current sample, in the order of running."""

    def __call__(self, node: ir.Node, inputs: Sequence[Any], outputs: list[Any]) -> None:
        self._ran.add(node.graph)
        if node.op_type == "If":  # A branch may have no nodes.
            self._ran.add(bodies(node)["then_branch" if inputs[0].item() else "else_branch"])
        for value, array in zip(node.outputs, outputs, strict=False):
            if value in self._prepared.constants or bodies(node) or node in self.origins:
                continue
            if is_float(array) and not np.isfinite(array).all():
                floats = list(filter(is_float, inputs))
                if np.isnan(array).any() and not any(np.isnan(x).any() for x in floats):
                    self.origins[node] = NonFiniteOrigin(value, "NaN")
                elif all(np.isfinite(x).all() for x in floats):
                    self.origins[node] = NonFiniteOrigin(value, "infinity")

    def origin_of(self, output: ir.Value) -> NonFiniteOrigin | None:
        """The first origin that an output depends on."""
        graph = self._prepared.model.graph
        found = (o for node, o in self.origins.items() if output in descendants(graph, {node}))
        return next(found, None)

    def close_sample(
        self, feeds: Mapping[str, Any], results: Mapping[str, Any], findings: Findings
    ) -> None:
        self._samples += 1
        for name, feed in feeds.items():
            if is_float(feed) and not np.isfinite(feed).all():
                findings.note("nonfinite", f"The input {name!r} holds NaN or infinity", name)
        for value in self._prepared.model.graph.outputs:
            name = value.name or ""
            if not is_float(result := results[name]) or not result.size:
                continue
            if not np.isfinite(result).all():
                self._trace(value, findings)
            seen = self._flat.setdefault(name, set())
            if seen is not None and result.min() == result.max():
                seen.add((result.flat[0].item(), result.size > 1))
            else:
                self._flat[name] = None
            saturated = _is_saturated(value, result)
            self._saturated[name] = self._saturated.get(name, True) and saturated
        self.origins = {}

    def _trace(self, output: ir.Value, findings: Findings) -> None:
        graph = self._prepared.model.graph
        firsts: dict[str, ir.Node] = {}
        for node, origin in self.origins.items():
            if origin.what not in firsts and output in descendants(graph, {node}):
                firsts[origin.what] = node
        for what, node in firsts.items():
            message = (
                f"{what} first appears here, on the reference too; {output.name!r} is not finite"
            )
            findings.note("nonfinite", message, node)

    def conclude(self, findings: Findings) -> None:
        for node, name in self._unvisited(self._prepared.model.graph):
            message = f"{node_label(node)} ({node.op_type}): its {name} never ran, so is unchecked"
            findings.note("branch", message, f"{node_label(node)}.{name}")
        advice = "which can hide a fault. Try real inputs"
        for name, seen in self._flat.items():
            if self._saturated[name]:
                findings.note("saturated", f"The output {name!r} was saturated, {advice}", name)
            elif seen and len({number for number, _ in seen}) == 1:
                number, has_many = max(seen)
                if has_many or self._samples > 1:
                    message = f"The output {name!r} was constant at {number:g}, {advice}"
                    findings.note("constant", message, name)

    def _unvisited(self, graph: ir.Graph) -> Iterator[tuple[ir.Node, str]]:
        for node in graph:
            for name, body in bodies(node).items():
                if body in self._ran:
                    yield from self._unvisited(body)
                else:
                    yield node, name


def _is_saturated(value: ir.Value, result: Array) -> bool:
    """Whether nearly all values sit at the bounds of the squashing function that made them."""
    low, high = _bounds(value) or (0, 0)
    wide = result.astype(np.float64)
    near = (np.abs(wide - low) < 1e-6) | (np.abs(wide - high) < 1e-6)
    return low < high and bool(near.all())


def _bounds(value: ir.Value | None) -> tuple[int, int] | None:
    while value is not None and (node := value.producer()) is not None:
        if node.op_type == "If":
            found = (_bounds(body.outputs[value.index() or 0]) for body in bodies(node).values())
            return next(filter(None, found), None)
        if node.op_type not in REARRANGING and node.op_type != "ReduceMean":
            return _BOUNDS.get(node.op_type)
        value = node.inputs[0]
    return None
