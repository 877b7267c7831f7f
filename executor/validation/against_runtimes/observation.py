"""What a run of the reference shows about the model and about the feeds."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from executor.validation.coverage import Tallies, Tally
from executor.validation.findings import Findings
from executor.validation.graphs.prepared import PreparedModel
from executor.validation.inputs.thresholds import Thresholds
from executor.validation.kinds import NoteKind
from executor.validation.numerics.tolerance import is_float
from interchange.graph.flow import bodies, descendants
from interchange.graph.moves import moves, origins
from interchange.graph.queries import node_label
from interchange.operators import traits
from interchange.tensors import Array, DType

# Within a few float32 spacings of its bound, a squashed value no longer shows its input.
_SATURATED_WITHIN = 1e-6


class NonFiniteOrigin(NamedTuple):
    """A node that makes NaN or infinity out of inputs that hold none."""

    value: ir.Value
    what: str
    dtype: DType


class Observer:
    """A hook that notes which bodies ran and where NaN and infinity arose, over all samples."""

    def __init__(self, prepared: PreparedModel) -> None:
        self._prepared = prepared
        self._ran: set[ir.Graph | None] = set()
        self._flat: dict[str, set[Any] | None] = {}
        self._saturated: dict[str, bool] = {}
        self._samples = 0
        self._thresholds = Thresholds(prepared)
        self.origins: dict[ir.Node, NonFiniteOrigin] = {}
        """For the current sample, in the order of running."""

    def __call__(self, node: ir.Node, inputs: Sequence[Any], outputs: list[Any]) -> None:
        self._ran.add(node.graph)
        self._thresholds(node, inputs, outputs)
        if "then_branch" in (inner := bodies(node)):  # A branch may have no nodes.
            self._ran.add(inner["then_branch" if inputs[0].item() else "else_branch"])
        for value, array in zip(node.outputs, outputs, strict=False):
            if value in self._prepared.constants or inner or node in self.origins:
                continue
            if is_float(array) and not np.isfinite(array).all():
                floats = list(filter(is_float, inputs))
                if np.isnan(array).any() and not any(np.isnan(x).any() for x in floats):
                    self.origins[node] = NonFiniteOrigin(value, "NaN", array.dtype)
                elif all(np.isfinite(x).all() for x in floats):
                    self.origins[node] = NonFiniteOrigin(value, "infinity", array.dtype)

    def origins_of(self, output: ir.Value) -> Iterator[NonFiniteOrigin]:
        """Those that an output depends on, in the order of running."""
        graph = self._prepared.model.graph
        return (o for node, o in self.origins.items() if output in descendants(graph, {node}))

    def close_sample(
        self, feeds: Mapping[str, Any], results: Mapping[str, Any], findings: Findings
    ) -> None:
        self._samples += 1
        for name, feed in feeds.items():
            if is_float(feed) and not np.isfinite(feed).all():
                findings.note(NoteKind.NONFINITE, f"The input {name!r} holds NaN or infinity", name)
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
        firsts: dict[str, ir.Value] = {}
        for origin in self.origins_of(output):
            firsts.setdefault(origin.what, origin.value)
        for what, value in firsts.items():
            message = f"first appears here, on the reference too; {output.name!r} is not finite"
            findings.note(NoteKind.NONFINITE, f"{what} {message}", value.producer() or "")

    def conclude(self, findings: Findings) -> None:
        for node, name in self._unvisited(self._prepared.model.graph):
            message = f"{node_label(node)} ({node.op_type}): its {name} never ran, so is unchecked"
            findings.note(NoteKind.BRANCH, message, f"{node_label(node)}.{name}")
        advice = "which can hide a fault. Try real inputs"
        for name, seen in self._flat.items():
            if self._saturated[name]:
                findings.note(
                    NoteKind.SATURATED, f"The output {name!r} was saturated, {advice}", name
                )
            elif seen and len({number for number, _ in seen}) == 1:
                number, has_many = max(seen)
                if has_many or self._samples > 1:
                    message = f"The output {name!r} was constant at {number:g}, {advice}"
                    findings.note(NoteKind.CONSTANT, message, name)

    def tallies(self) -> Tallies:
        branches = {
            f"{position} {name}": Tally(
                "branches", f"{node_label(node)}.{name}", np.array([[body in self._ran]])
            )
            for node, position in self._prepared.positions.items()
            if traits(node).control_flow
            for name, body in bodies(node).items()
        }
        return branches | self._thresholds.tallies()

    def _unvisited(self, graph: ir.Graph) -> Iterator[tuple[ir.Node, str]]:
        for node in graph:
            for name, body in bodies(node).items():
                if body in self._ran:
                    yield from self._unvisited(body)
                else:
                    yield node, name


def _is_saturated(value: ir.Value, result: Array) -> bool:
    """Whether all values sit at the bounds of the squashing function that made them."""
    found = (traits(origin.producer()).saturates_at for origin in origins(value, _keeps_bounds))
    if (bounds := next(filter(None, found), None)) is None:
        return False
    distances = np.abs(result.astype(np.float64)[..., None] - bounds).min(-1)
    return bool((distances < _SATURATED_WITHIN).all())


def _keeps_bounds(node: ir.Node, index: int) -> bool:
    return moves(node, index) or (node.op_type == "ReduceMean" and index == 0)
