"""Collects what the checks find into a report, saying each thing once."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from executor.validation.graphs.draws import STANDS_FOR
from executor.validation.graphs.prepared import PreparedModel
from executor.validation.graphs.submodels import Example
from executor.validation.kinds import Cause, NoteKind
from executor.validation.numerics.deviation import Deviation
from executor.validation.results import Fault, Measurement, Note, Results
from interchange.graph.queries import node_label
from interchange.tensors import describe_tensor

# An example holds its tensors, so only the first few faults keep theirs.
_EXAMPLES_KEPT = 4


class Findings:
    def __init__(self, *models: PreparedModel) -> None:
        self._scopes: dict[ir.Node | None, str] = {None: ""}
        self._positions: dict[ir.Node | None, int] = {None: -1}
        for prepared in models:
            self._scopes.update(prepared.scopes.items())
            self._positions.update(prepared.positions.items())
        self.sample = ""
        self._faults: dict[tuple[str, str, int], Fault] = {}
        self._notes: dict[tuple[str, str, str], Note] = {}
        self._nodes: dict[tuple[str, int], Measurement] = {}
        self._outputs: dict[tuple[str, str], Measurement] = {}

    def fault(
        self,
        output: ir.Value,
        backend: str,
        cause: Cause,
        message: str,
        *,
        inputs: Sequence[Any] = (),
        group: Sequence[ir.Node] = (),
        example: Callable[[], Example] | None = None,
    ) -> None:
        """Blames the node that computes `output`."""
        node = output.producer()
        fault = Fault(
            *_identity(output),
            backend,
            Cause(cause),
            message.rstrip(".") + ".",
            scope=self._scopes[node],
            position=self._positions[node],
            sample=self.sample,
            nodes=tuple(f"{node_label(n)} ({n.op_type})" for n in group) if len(group) > 1 else (),
            inputs=_inputs(node, inputs) if node else (),
            attributes=_attributes(node) if node else (),
            example=example,
        )
        self._faults.setdefault((backend, cause, fault.position), fault)
        holders = [item for item in self._faults.items() if item[1].example]
        for key, late in sorted(holders, key=lambda item: item[1].position)[_EXAMPLES_KEPT:]:
            self._faults[key] = replace(late, example=None)

    def blames(self, backend: str) -> bool:
        return any(fault.backend == backend for fault in self._faults.values())

    def withdraw(self, output: ir.Value, backend: str, cause: Cause) -> None:
        self._faults.pop((backend, cause, self._positions[output.producer()]), None)

    def note(
        self, kind: NoteKind, message: str, node: ir.Node | str = "", backend: str = ""
    ) -> None:
        label = node if isinstance(node, str) else node_label(node)
        if isinstance(node, ir.Node):
            message = f"{label} ({node.op_type}): {message}"
        note = Note(NoteKind(kind), message.rstrip(".") + ".", label, backend)
        self._notes.setdefault((kind, label or message, backend), note)

    def note_rounding(self, output: str, side: str, deviation: Deviation) -> None:
        message = f"{output!r} differs by up to {deviation.error:.3g}, as rounding can make it"
        self.note(NoteKind.ILL_CONDITIONED, message, output, side)

    def measured(
        self,
        output: ir.Value,
        backend: str,
        deviation: Deviation,
        *,
        whole: bool = False,
        total_snr_db: float | None = None,
    ) -> None:
        """Keeps the worst measurement of each node, or with `whole` of each output."""
        position = self._positions[output.producer()]
        table: dict[Any, Measurement] = self._outputs if whole else self._nodes
        key = (backend, output.name if whole else position)
        old = table.get(key)
        if old is None or (deviation.excess, deviation.error) > (old.excess, old.error):
            numbers = (deviation.error, deviation.excess, deviation.snr_db, deviation.cosine)
            table[key] = Measurement(*_identity(output), backend, position, *numbers, total_snr_db)

    def fill(self, report: Results) -> None:
        report.faults = sorted(self._faults.values(), key=lambda fault: fault.position)
        report.notes = list(self._notes.values())
        report.nodes = sorted(self._nodes.values(), key=lambda row: row.position)
        report.outputs = list(self._outputs.values())


def _identity(output: ir.Value) -> tuple[str, str, str]:
    node, name = output.producer(), output.name or ""
    if node is None:
        return name, name, "input"
    identity: tuple[str, str, str] = node.meta.get(
        STANDS_FOR, (node_label(node), name, node.op_type)
    )
    return identity


def _inputs(node: ir.Node, arrays: Sequence[Any]) -> tuple[str, ...]:
    described = [
        f": {describe_tensor(x.dtype, x.shape)}" if isinstance(x, np.ndarray) else ""
        for x in arrays
    ]
    described += [""] * len(node.inputs)
    pairs = zip(node.inputs, described, strict=False)
    return tuple(f"{value.name}{description}" for value, description in pairs if value is not None)


def _attributes(node: ir.Node) -> tuple[str, ...]:
    bulky = (ir.AttributeType.GRAPH, ir.AttributeType.TENSOR)
    attributes = node.attributes.items()
    return tuple(f"{name} = {a.value}"[:200] for name, a in attributes if a.type not in bulky)
