"""A comparison over a folder of samples: one report for each, and then one for all."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from executor.data.json_files import to_json
from executor.jobs import Worker
from executor.jobs.running import sample_feeds
from executor.validation.comparison import compare, prepare
from executor.validation.kinds import NoteKind
from executor.validation.report import Measurement, Report, from_dict
from executor.validation.samples import GivenSample, saved_outputs
from interchange.files import atomic

# These speak of all samples together, so they hold only if they hold for each.
_UNIVERSAL = (NoteKind.BRANCH, NoteKind.CONSTANT, NoteKind.SATURATED)


def open_comparer(*models: Path, prefix: str, shared: Mapping[str, Any], **options: Any) -> Worker:
    """A worker that compares on one sample and writes the report. `options` are `compare`'s."""
    prepared: Any = prepare(*models, seed=options["seed"])
    inputs, outputs = prepared[0].inputs, prepared[0].outputs

    def work(sample: Path, target: Path) -> dict[str, Any]:
        expected = saved_outputs(sample, outputs) if sample.is_dir() and not shared else {}
        given = GivenSample(sample.name, sample_feeds(sample, prefix, inputs, shared), expected)
        report = compare(*prepared, feeds=given, **options)
        with atomic(target, "w") as file:
            file.write(to_json(report.to_dict()))
        return {"ok": report.ok}

    return work


def read_report(path: Path) -> Report:
    return from_dict(json.loads(path.read_text("utf-8")))


def merged(first: Report, second: Report) -> Report:
    """One report with the samples and the findings of both."""
    faults = {(f.backend, f.cause, f.position): f for f in (*second.faults, *first.faults)}
    notes = [
        note
        for note in dict.fromkeys((*first.notes, *second.notes))
        if note.kind not in _UNIVERSAL or (note in first.notes and note in second.notes)
    ]
    return replace(
        first,
        samples=[*first.samples, *second.samples],
        faults=sorted(faults.values(), key=lambda fault: fault.position),
        notes=list(
            {(note.kind, note.node or note.message, note.backend): note for note in notes}.values()
        ),
        nodes=_worst((*first.nodes, *second.nodes)),
        outputs=_worst((*first.outputs, *second.outputs)),
    )


def _worst(rows: Iterable[Measurement]) -> list[Measurement]:
    ordered = sorted(rows, key=lambda row: (row.position, row.excess, row.error))
    return list({(row.backend, row.position, row.output): row for row in ordered}.values())
