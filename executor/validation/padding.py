"""Checks that a row gives the same alone as in a padded batch."""

import re
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from executor.data.markers import check_polarity
from executor.validation.context import Context
from executor.validation.graphs.submodels import Example
from executor.validation.inputs.dimensions import Shape, keyed
from executor.validation.kinds import REFERENCE, Cause, NoteKind
from executor.validation.numerics.deviation import Deviation, measure
from executor.validation.numerics.lockstep import in_step
from executor.validation.numerics.reference import Feeds
from executor.validation.numerics.tolerance import is_float
from executor.validation.positions import real_steps
from interchange.errors import ExecutionError, InputError
from interchange.graph.flow import upstream
from interchange.operators import traits
from interchange.signatures import Role
from interchange.tensors import Array


@dataclass
class _Trial:
    batch: dict[str, Any]
    """The shortest row comes first, so that what it gives alone is a corner of each tensor."""
    as_fed: dict[str, Any]
    """The same, but padded as the sample is, and not with zeros."""
    alone: dict[str, Any]
    rows: int
    steps: int
    length: int


class PaddingCheck:
    """Runs once, on the first sample that has rows of different lengths."""

    def __init__(self, context: Context) -> None:
        prepared = self._prepared = context.prepared
        self._tolerance = context.tolerance.computed_in("float32")
        self._findings = context.findings
        self._signature = prepared.signature
        self._declared = {port.name: keyed(port) for port in prepared.inputs}
        # A gradient or a random draw belongs to the whole batch, and so does a dynamic scale.
        self._done = bool(prepared.pinned or prepared.unpinned) or any(
            traits(node).dynamic_scale for node in prepared.scopes
        )
        self._outputs = [
            value
            for value in prepared.model.graph.outputs
            if not re.search(r"_(grad|tangent|jacobian|hessian)", value.name or "")
        ]

    def check(self, feeds: Feeds) -> None:
        if self._done or not (trial := self._trial(feeds)):
            return
        self._done = True
        reference = self._prepared.reference
        try:
            alone = reference.exact(trial.alone)
        except ExecutionError as error:
            self._findings.note(
                NoteKind.UNCHECKED, f"A row cannot be run without its padding: {error}"
            )
            return
        if not (leaks := self._leaks(alone, trial.as_fed, trial)):
            return
        try:
            check_polarity(self._signature, feeds, reference.native)
        except InputError as error:
            self._findings.note(NoteKind.UNCHECKED, f"Padding was not checked. {error}")
            return
        with_zeros = self._leaks(alone, trial.batch, trial)
        for value, deviation in with_zeros.items():
            self._blame(value, deviation, trial)
        for name in (value.name or "" for value in leaks if value not in with_zeros):
            message = f"In {name!r}, a row equals that row alone only if its padding is zeros"
            self._findings.note(NoteKind.PADDING, message, name)

    def _leaks(self, alone: Feeds, feeds: Feeds, trial: _Trial) -> dict[ir.Value, Deviation]:
        batch = self._prepared.reference.exact(feeds)
        found = {
            value: self._measure(alone[value.name or ""], batch[value.name or ""], trial)
            for value in self._outputs
        }
        return {value: off for value, off in found.items() if off and not off.agrees}

    def _trial(self, feeds: Feeds) -> _Trial | None:
        arrays = {name: x for name, x in feeds.items() if isinstance(x, np.ndarray)}
        marked = real_steps(self._signature, arrays)
        if (found := next((each for each in marked if _ends_in_padding(each[0])), None)) is None:
            return None
        lengths, axes = found[0].sum(1), found[1]
        rows, steps = (arrays[axes.name].shape[axis] for axis in axes[1:])
        declared = self._declared[axes.name]
        row, length = int(lengths.argmin()), int(lengths.min())
        if declared is None or not 0 < length < steps or rows < 2 or rows == steps:
            return None
        keys = declared[axes.rows], declared[axes.steps]
        if not all(isinstance(key, str) for key in keys):
            return None
        trial = _Trial(dict(feeds), dict(feeds), dict(feeds), rows, steps, length)
        timed = 0
        for name, array in arrays.items():
            shape = self._declared[name] or ()
            along_rows = _axes_of(shape, array, keys[0], rows)[:1]
            along_steps = _axes_of(shape, array, keys[1], steps)
            timed += bool(along_steps)
            for axis in along_rows:
                array = np.roll(array, -row, axis)
            corner = [slice(None)] * array.ndim
            for axis in along_rows:
                corner[axis] = slice(1)
            padded = np.zeros(array.shape, bool)
            padded[tuple(corner)] = self._signature[name].role is not Role.MASK and bool(along_rows)
            for axis in along_steps:
                corner[axis] = slice(length)
            padded[tuple(corner)] = False
            trial.as_fed[name] = array
            trial.batch[name] = np.where(padded, np.zeros((), array.dtype), array)
            trial.alone[name] = np.array(array[tuple(corner)])
        # A mask whose axis no other input has is a decoder's, which covers its cache too.
        return None if timed == 1 and self._signature[axes.name].role is Role.MASK else trial

    def _measure(self, alone: Any, batch: Any, trial: _Trial) -> Deviation | None:
        """None for a tensor that has no axis of rows, or whose other axes cannot be matched."""
        arrays = isinstance(alone, np.ndarray) and isinstance(batch, np.ndarray)
        if not arrays or alone.ndim != batch.ndim:
            return None
        changed = {(a, b) for a, b in zip(alone.shape, batch.shape, strict=True) if a != b}
        rows, steps = (1, trial.rows), (trial.length, trial.steps)
        if rows not in changed or not changed <= {rows, steps}:
            return None
        corner = batch[tuple(map(slice, alone.shape))]
        return measure(corner, alone, tolerance=self._tolerance)

    def _blame(self, output: ir.Value, deviation: Deviation, trial: _Trial) -> None:
        reference = self._prepared.reference
        agrees: dict[ir.Value, bool] = {}

        def visit(value: ir.Value, batch: Any, alone: Any) -> None:
            if is_float(batch) and (found := self._measure(alone, batch, trial)):
                agrees.setdefault(value, found.agrees)

        values = upstream([output], ()) - self._prepared.constants
        runs = (partial(reference.exact, feeds) for feeds in (trial.alone, trial.batch))
        in_step(next(runs), next(runs), {value: value for value in values}, visit)
        reached = upstream([output], {value for value in agrees if agrees[value]})
        first = next((value for value in agrees if value in reached), output)
        message = (
            f"From here on, a row of {trial.length} steps depends on its padding or on the other "
            f"rows. Padded to {trial.steps}, {output.name!r} {deviation.problem}"
        )

        def example() -> Example:
            expected, alone = reference.native(trial.batch), reference.native(trial.alone)
            name = output.name or ""
            expected[name][tuple(map(slice, alone[name].shape))] = alone[name]
            return Example(self._prepared.model, trial.batch, expected)

        self._findings.fault(first, REFERENCE, Cause.PADDING, message, example=example)


def _axes_of(declared: Shape, array: Array, key: int | str, size: int) -> list[int]:
    """The axes that are one dimension: by its name, or where they have none by their size."""
    pairs = enumerate(zip(declared, array.shape, strict=False))
    return [
        axis
        for axis, (dim, actual) in pairs
        if dim == key or (isinstance(dim, str) and actual == size)
    ]


def _ends_in_padding(is_real: Array) -> bool:
    return bool((is_real == (np.arange(is_real.shape[1]) < is_real.sum(1)[:, None])).all())
