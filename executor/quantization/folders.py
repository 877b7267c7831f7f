"""Quantises each model of an exported folder, on what real decodes feed it."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from executor.decoding.stage import logits_of
from executor.pipelines.folder import Folder
from executor.pipelines.pipeline import open_folder
from executor.pipelines.recordings import is_recording
from executor.pipelines.trial_decoding import record, trial_decode
from executor.quantization.results import Point, QuantizationResult
from executor.quantization.samples import Groups
from executor.validation.context import ProgressCallback
from interchange.errors import InputError
from interchange.files.content import read_text_file
from interchange.files.storage import read_errors

_MADE_UP = (
    "No samples were given, so one was made up. That is much weaker: real inputs have other "
    "ranges. Give some with -i."
)


def quantize_folder(
    folder: Folder,
    given: Any,
    quantize: Callable[..., QuantizationResult],
    show: ProgressCallback,
) -> QuantizationResult:
    """`given` are texts or recordings, and `quantize` takes one model."""
    groups = _recorded(folder, given, show)
    parts = {path.name: quantize(path, feeds=groups[role]) for role, path in folder.models.items()}
    main, named = parts[folder.models["model"].name], parts.items()
    totals: dict[str, Any] = {
        figure: sum(getattr(part, figure) for part in parts.values())
        for figure in ("size", "size_before", "seconds", "seconds_before")
    }
    rest = totals["size"] - main.size
    return replace(
        main,
        **totals,
        error=max(part.error for part in parts.values()),
        kept={f"{file}: {name}": why for file, part in named for name, why in part.kept.items()},
        curve=[Point(point.size + rest, point.error) for point in main.curve],
        notes=[_MADE_UP] * (given is None)
        + [f"{file}: {note}" for file, part in named for note in part.notes],
        folder=folder,
        parts=parts,
    )


def _recorded(folder: Folder, given: Any, show: ProgressCallback) -> dict[str, Groups]:
    pipeline = open_folder(folder, "cpu", as_shipped=True)
    recorders, is_text = record(pipeline, []), pipeline.reads_text
    if isinstance(given, str | os.PathLike) and os.path.exists(given):  # noqa: PTH110
        given = read_passages([os.fspath(given)])
    samples = list(given) if isinstance(given, list | tuple) else [given]
    if given is not None and not all(_fits(sample, is_text) for sample in samples):
        wanted = "texts" if is_text else "recordings"
        raise InputError(f"The samples for {folder.name} are {wanted}, in a list.")
    runs: dict[str, list[Any]] = {role: [] for role in recorders}
    for number, sample in enumerate(samples):
        show("Decoding samples", number, len(samples))
        trial_decode(pipeline, sample)
        for role, recorder in recorders.items():
            runs[role] += [list(recorder.steps().values())] if recorder.feeds else []
            recorder.feeds = []
    if unused := [folder.models[role].name for role, own in runs.items() if not own]:
        raise InputError(f"No sample went as far as {unused[0]}. Give some, or longer ones.")
    # An error in a cache matters as far as it reaches the logits, which it does within one run.
    return {
        role: Groups(runs[role], None if role == "encoder" else [logits_of(session)])
        for role, session in pipeline.sessions.items()
    }


def _fits(sample: Any, is_text: bool) -> bool:
    if not is_text:
        return is_recording(sample)
    is_sound_file = is_recording(sample) and os.path.isfile(sample)  # noqa: PTH113
    return isinstance(sample, str) and bool(sample) and not is_sound_file


def read_passages(paths: Sequence[str]) -> list[str]:
    """The recordings among some files and folders, and each line of the text files."""

    def found(path: Path) -> Iterator[str]:
        if path.is_dir():
            with read_errors(path):
                recordings = list(filter(is_recording, map(str, sorted(path.iterdir()))))
            if not recordings:
                raise InputError(f"{path} holds no recording. For texts, name each file.")
            yield from recordings
        elif is_recording(path):
            yield str(path)
        else:
            yield from filter(None, map(str.strip, read_text_file(path).split("\n")))

    return [sample for path in paths for sample in found(Path(path))]
