"""The record of a job's finished samples, from which it resumes."""

import hashlib
import json
from contextlib import suppress
from typing import Any

from executor.data.folders import visible_entries
from executor.data.json_files import to_json
from executor.jobs.job import Item, Job, Outcome
from interchange.errors import FileError
from interchange.files import atomic, load
from interchange.files.fingerprint import fingerprint

NAME = ".onnxloom-job.jsonl"
VERSION = 1


class Journal:
    """A header that identifies the job, then a line for each sample as it finishes."""

    def __init__(self, job: Job) -> None:
        self._path = job.results / NAME
        header = {"version": VERSION, "job": _key(job)}
        if not self._path.exists():
            if job.results.is_dir() and visible_entries(job.results):
                raise FileError(f"{job.results} holds other files. Name a new or empty folder.")
            with atomic(self._path, "w") as file:
                file.write(json.dumps(header))
        entries = list(map(_entry, self._path.read_bytes().splitlines()))
        if entries[:1] != [header]:
            raise FileError(
                f"{job.results} holds the results of another model or other settings. Name "
                "another folder, or delete that one."
            )
        self._done = {entry.get("sample"): entry for entry in entries[1:]}
        self._stamps: dict[str, list[int]] = {}

    def earlier(self, item: Item) -> Outcome | None:
        """The sample's outcome, if it is done, is unchanged and still has its results."""
        stamp = self._stamps[item.name] = _stamp(item)
        entry = self._done.get(item.name, {})
        if entry.get("stamp") == stamp and item.target.exists():
            return Outcome(item.name, entry.get("summary", {}), resumed=True)
        return None

    def record(self, outcome: Outcome) -> None:
        stamp = self._stamps[outcome.sample]
        entry = {"sample": outcome.sample, "stamp": stamp, "summary": outcome.summary}
        try:
            with self._path.open("a", encoding="utf-8") as file:
                # The line break comes first, to end a line that an interruption cut short.
                file.write("\n" + to_json(entry))
        except OSError as error:
            raise FileError(f"Cannot write {self._path}: {error.strerror or error}.") from error


def _key(job: Job) -> str:
    """Journals store this, so a task may neither move to another module nor rename a keyword."""
    models = [fingerprint(load(path)) for path in job.models]
    settings = dict(sorted(job.task.keywords.items()))
    described = to_json([job.task.func.__module__, models, settings, job.suffix])
    return hashlib.sha256(described.encode(errors="replace")).hexdigest()


def _entry(line: bytes) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(entry := json.loads(line), dict):
            return entry
    return {}


def _stamp(item: Item) -> list[int]:
    try:
        files = sorted(item.source.iterdir()) if item.source.is_dir() else [item.source]
        statuses = [file.stat() for file in files]
    except OSError:
        return []
    return [number for status in statuses for number in (status.st_size, status.st_mtime_ns)]
