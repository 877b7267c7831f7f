"""Collects what the checks find into a report, saying each thing once."""

from collections.abc import Callable, Collection, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from typing import Any

import onnx_ir as ir

from executor.validation.graphs.draws import STANDS_FOR
from executor.validation.graphs.prepared import PreparedModel
from executor.validation.graphs.submodels import Example
from executor.validation.kinds import Cause, Diagnosis, NoteKind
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
        self.feeds: Mapping[str, Any] | None = None
        self._faults: dict[tuple[str, str, int], Fault] = {}
        self._blamed: dict[int, ir.Value] = {}
        self._notes: dict[tuple[str, str, str], Note] = {}
        self._nodes: dict[object, Measurement] = {}
        self._outputs: dict[object, Measurement] = {}

    def fault(
        self,
        output: ir.Value,
        backend: str,
        cause: Cause,
        message: str,
        *,
        inputs: Sequence[Any] = (),
        group: Sequence[ir.Node] = (),
        example: Example | Callable[[], Example] | None = None,
        diagnosis: Diagnosis | None = None,
    ) -> None:
        """Blames the node that computes `output`. An example that is costly comes as a function."""
        fault = Fault(
            **self._place(output, inputs),
            backend=backend,
            cause=cause,
            message=message.rstrip(".") + ".",
            sample=self.sample,
            feeds=self.feeds if self.sample else None,
            nodes=tuple(f"{node_label(n)} ({n.op_type})" for n in group) if len(group) > 1 else (),
            diagnosis=diagnosis,
            example=partial(copy, example) if isinstance(example, Example) else example,
        )
        self._keep(fault)
        holders = [item for item in self._faults.items() if item[1].example]
        for key, late in sorted(holders, key=lambda item: item[1].position)[_EXAMPLES_KEPT:]:
            self._faults[key] = replace(late, example=None)

    def move(
        self,
        outputs: Collection[ir.Value],
        start: ir.Value,
        backend: str,
        reword: Callable[[Fault], Fault],
    ) -> None:
        """Makes one fault, at `start`, of those that a side has at some outputs."""
        keys = ((backend, Cause.MODEL, self._positions[value.producer()]) for value in outputs)
        if faults := [self._faults.pop(key) for key in keys if key in self._faults]:
            self._keep(replace(reword(faults[0]), **self._place(start)))

    def revise(self, change: Callable[[Fault, ir.Value], Fault]) -> None:
        """Replaces each fault that lies at a node, given the tensor at fault."""
        for key, fault in self._faults.items():
            if (value := self._blamed.get(fault.position)) is not None:
                self._faults[key] = change(fault, value)

    def _place(self, output: ir.Value, inputs: Sequence[Any] = ()) -> dict[str, Any]:
        node = output.producer()
        self._blamed[self._positions[node]] = output
        return {
            **dict(zip(("node", "output", "op_type"), _identity(output), strict=True)),
            "scope": self._scopes[node],
            "position": self._positions[node],
            "inputs": _inputs(node, inputs) if node else (),
            "attributes": _attributes(node) if node else (),
        }

    def blames(self, backend: str) -> bool:
        return any(fault.backend == backend for fault in self._faults.values())

    def is_blamed(self, output: ir.Value) -> bool:
        position = self._positions[output.producer()]
        return any(fault.position == position for fault in self._faults.values())

    def has_fault(self, cause: Cause) -> bool:
        return any(fault.cause is cause for fault in self._faults.values())

    def withdraw(self, output: ir.Value, backend: str, cause: Cause) -> None:
        self._faults.pop((backend, cause, self._positions[output.producer()]), None)

    def note(
        self, kind: NoteKind, message: str, node: ir.Node | str = "", backend: str = ""
    ) -> None:
        label = node if isinstance(node, str) else node_label(node)
        if isinstance(node, ir.Node):
            message = f"{label} ({node.op_type}): {message}"
        self._keep(Note(kind, message.rstrip(".") + ".", label, backend))

    def note_rounding(self, difference: str, node: ir.Node | str, side: str) -> None:
        self.note(NoteKind.ILL_CONDITIONED, f"{difference}, as rounding can make it", node, side)

    def note_float64_failure(self, failure: str | None) -> None:
        if failure is not None:
            message = (
                "The reference fails in float64, so its results in the declared types stood in"
            )
            self.note(NoteKind.UNCHECKED, f"{message}: {failure}", "float64")

    def note_padding(self, output: str, deviation: Deviation, side: str) -> None:
        message = f"{output!r} differs at padded positions alone, by up to {deviation.error:.3g}"
        self.note(NoteKind.PADDING, message, output, side)

    def measured(
        self,
        output: ir.Value,
        backend: str,
        deviation: Deviation,
        *,
        whole: bool = False,
        total_snr_db: float | None = None,
    ) -> None:
        """Records the error that a node adds, or with `whole` that of an output."""
        position = self._positions[output.producer()]
        figures = (deviation.error, deviation.excess, deviation.snr_db, deviation.cosine)
        self._keep(
            Measurement(*_identity(output), backend, position, *figures, total_snr_db), whole
        )

    def add(self, results: Results) -> None:
        """Takes in what another comparison of the same models found."""
        for rows in results.faults, results.notes, results.nodes, results.outputs:
            for row in rows:
                self._keep(row, whole=rows is results.outputs)

    def _keep(self, row: Fault | Note | Measurement, whole: bool = False) -> None:
        """Of those that say the same, the first fault or note stays, and the worst measurement."""
        if isinstance(row, Fault):
            self._faults.setdefault((row.backend, row.cause, row.position), row)
        elif isinstance(row, Note):
            self._notes.setdefault((row.kind, row.node or row.message, row.backend), row)
        else:
            table = self._outputs if whole else self._nodes
            key = (row.backend, row.output if whole else row.position)
            table[key] = max(table.get(key, row), row, key=lambda m: (m.excess, m.error))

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
    return tuple(
        f"{value.name}: {describe_tensor(x.dtype, x.shape)}" if x is not None else f"{value.name}"
        for value, x in zip_longest(node.inputs, arrays)
        if value is not None
    )


def _attributes(node: ir.Node) -> tuple[str, ...]:
    bulky = (ir.AttributeType.GRAPH, ir.AttributeType.TENSOR)
    attributes = node.attributes.items()
    return tuple(f"{name} = {a.value}"[:200] for name, a in attributes if a.type not in bulky)
