"""The record of a job's finished samples, from which it resumes."""

import hashlib
import json
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from executor.data.folders import visible_entries
from executor.data.json_files import to_json
from executor.jobs.job import Item, Job, Outcome
from interchange.errors import FileError
from interchange.files import atomic, load
from interchange.files.fingerprint import fingerprint
from interchange.files.storage import write_errors

NAME = ".onnxloom-job.jsonl"
VERSION = 2

# Journals hold a digest of these, so they never change: the name under which each task was first
# released, and the settings that it had. A later setting counts only where it is given.
_SESSION = "prefix shared precision seed options"
_FIRST_RELEASE = {
    "run": ("executor.jobs.running", f"{_SESSION} backend tensors match_dimensions"),
    "stream": ("executor.sequences.series.arguments", f"{_SESSION} backend tensors state framing"),
    "compare": ("executor.validation.many", f"{_SESSION} backends expected sizes ranges rtol atol"),
}


class Journal:
    """A header that identifies the job, then a line for each sample as it finishes."""

    def __init__(self, job: Job, items: Sequence[Item]) -> None:
        self._path = job.results / NAME
        self._items = {item.name: item for item in items}
        self._stamps: dict[str, list[int]] = {}
        header = {"version": VERSION, "job": _key(job, VERSION)}
        if not self._path.exists():
            if job.results.is_dir() and visible_entries(job.results):
                raise FileError(f"{job.results} holds other files. Name a new or empty folder.")
            self._write([header])
        first, *entries = map(_entry, self._path.read_bytes().split(b"\n"))
        if first.get("version") == 1 and first.get("job") == _key(job, 1):
            entries = list(map(self._upgraded, entries))
            self._write([header, *entries])
        elif first != header:
            raise FileError(
                f"{job.results} holds the results of another model or other settings. Name "
                "another folder, or delete that one."
            )
        self._done = {entry.get("sample"): entry for entry in entries}

    def earlier(self, item: Item) -> Outcome | None:
        """The sample's outcome, if it is done, and both it and its results are unchanged."""
        stamp = self._stamps[item.name] = _stamp(item)
        entry = self._done.get(item.name, {})
        if entry.get("stamp") == stamp and entry.get("result", "") == _digest(item.target):
            return Outcome(item.name, entry.get("summary", {}), resumed=True)
        return None

    def record(self, outcome: Outcome) -> None:
        name = outcome.sample
        entry = {"sample": name, "stamp": self._stamps[name], "summary": outcome.summary}
        with write_errors(self._path), self._path.open("a", encoding="utf-8") as file:
            # The line break comes first, to end a line that an interruption cut short.
            file.write("\n" + to_json(entry | {"result": _digest(self._items[name].target) or ""}))

    def _write(self, entries: Sequence[dict[str, Any]]) -> None:
        with atomic(self._path, "w") as file:
            file.write("\n".join(map(to_json, entries)))

    def _upgraded(self, entry: dict[str, Any]) -> dict[str, Any]:
        """An entry of version 1 gets the digest that it lacks, if its result is whole."""
        item = self._items.get(entry.get("sample", ""))
        if item is None or not item.target.is_file():
            return entry
        if item.target.suffix == ".npz":
            is_whole = zipfile.is_zipfile(item.target)
        elif item.target.suffix == ".json":
            is_whole = bool(_entry(item.target.read_bytes()))
        else:  # Lines do not mark their end, but a run that broke off wrote after the journal.
            is_whole = item.target.stat().st_mtime_ns <= self._path.stat().st_mtime_ns
        return entry | {"result": _digest(item.target) or ""} if is_whole else entry


def _key(job: Job, version: int) -> str:
    name, released = _FIRST_RELEASE.get(job.task_id, (job.task_id, ""))
    settings = {
        key: value
        for key, value in sorted(job.task.keywords.items())
        if key in released.split() or to_json(value) not in ("null", "{}", "[]")
    }
    models = [fingerprint(load(path), version) for path in job.models]
    described = to_json([name, models, settings, job.suffix])
    return hashlib.sha256(described.encode(errors="replace")).hexdigest()


def _entry(line: bytes) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(entry := json.loads(line), dict):
            return entry
    return {}


def _digest(path: Path) -> str | None:
    with suppress(OSError), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
    return None


def _stamp(item: Item) -> list[int]:
    try:
        files = sorted(item.source.iterdir()) if item.source.is_dir() else [item.source]
        statuses = [file.stat() for file in files]
    except OSError:
        return []
    return [number for status in statuses for number in (status.st_size, status.st_mtime_ns)]
