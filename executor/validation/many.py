"""A comparison over a folder of samples: one report for each, and then one for all."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from executor.data.json_files import to_json
from executor.jobs import Worker
from executor.jobs.running import sample_feeds
from executor.validation.comparison import compare, prepare
from executor.validation.coverage import Tallies, Tally, coverage_of, joined
from executor.validation.findings import Findings
from executor.validation.kinds import NoteKind
from executor.validation.report import Report, from_dict
from executor.validation.samples import GivenSample, saved_outputs
from interchange.files import atomic

# These speak of all samples together, so they hold only if they hold for each.
_UNIVERSAL = (NoteKind.BRANCH, NoteKind.CONSTANT, NoteKind.SATURATED)


def open_comparer(*models: Path, prefix: str, shared: Mapping[str, Any], **options: Any) -> Worker:
    """A worker that compares on one sample and writes the report. `options` are `compare`'s."""
    prepared: Any = prepare(*models, seed=options["seed"], signature=options.get("signature"))
    inputs, outputs = prepared[0].inputs, prepared[0].outputs

    def work(sample: Path, target: Path) -> dict[str, Any]:
        expected = saved_outputs(sample, outputs) if sample.is_dir() and not shared else {}
        given = GivenSample(sample.name, sample_feeds(sample, prefix, inputs, shared), expected)
        report = compare(*prepared, feeds=given, **options)
        tallies = {key: tally.to_plain() for key, tally in report.tallies.items()}
        with atomic(target, "w") as file:
            file.write(to_json(report.to_dict() | {"tallies": tallies}))
        return {"ok": report.ok}

    return work


def merged(paths: Iterable[Path]) -> Report:
    """One report with the samples and the findings of the stored ones."""
    reports = map(_read, paths)
    findings, (whole, tallies) = Findings(), next(reports)
    findings.add(whole)
    shared = set(whole.notes)
    for report, own in reports:
        findings.add(report)
        whole.samples += report.samples
        shared.intersection_update(report.notes)
        tallies = None if tallies is None or own is None else joined(tallies, own)
    findings.fill(whole)
    whole.notes = [note for note in whole.notes if note.kind not in _UNIVERSAL or note in shared]
    whole.coverage = coverage_of(tallies or {})
    return whole


def _read(path: Path) -> tuple[Report, Tallies | None]:
    """Version 0.1.0 stored no tallies, so the coverage of a job that it began is not known."""
    document = json.loads(path.read_text("utf-8"))
    if (rows := document.get("tallies")) is None:
        return from_dict(document), None
    return from_dict(document), {key: Tally.from_plain(row) for key, row in rows.items()}
