"""The task of `onnxloom run` on a folder."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from executor.data.markers import with_markers
from executor.data.media import Media
from executor.data.reading import read_bundle, read_feeds
from executor.data.writing import write_results
from executor.jobs.job import Worker
from executor.ports import Port
from executor.session import Session


def sample_feeds(
    sample: Path,
    prefix: str,
    ports: Sequence[Port],
    shared: Mapping[str, Any],
    media: Media | None = None,
) -> dict[str, Any]:
    """One sample's feeds, with those that all samples share. `prefix` is `NAME=` or nothing."""
    if prefix:
        return read_feeds([f"{prefix}{sample}"], ports, media) | dict(shared)
    return read_bundle(sample, ports, given=shared, media=media) | dict(shared)


def open_runner(
    model: Path,
    *,
    prefix: str,
    shared: Mapping[str, Any],
    tensors: Sequence[str] | None,
    media: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Worker:
    """A worker that runs the model on a sample. `settings` are those of `Session`."""
    session = Session(model, **settings)

    def run(sample: Path, target: Path) -> dict[str, Any]:
        own = Media(**media or {}, model=session.model)
        feeds = sample_feeds(sample, prefix, session.inputs, shared, own)
        write_results(session.run(with_markers(session, feeds, own.rate), tensors), target)
        return {}

    return run
