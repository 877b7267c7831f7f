"""`onnxloom transcribe`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from executor.cli import folders
from executor.cli.options import (
    MODEL_FILE,
    BackendOption,
    BackendSettingsOption,
    BeamsOption,
    JsonOption,
    PrecisionOption,
    ThreadsOption,
    VariantOption,
    option,
    parse_pairs,
)
from executor.cli.printing import note, write
from executor.terminal import progress
from interchange.errors import InputError


def command(
    model: Annotated[
        str,
        typer.Argument(metavar="FOLDER", help="An exported folder, or a Hugging Face repository."),
    ],
    audio: Annotated[
        Path | None, typer.Argument(metavar="[AUDIO]", help="A recording, or a folder of them.")
    ] = None,
    output: Annotated[
        Path | None, option("--output -o", "PATH", "A .txt, .srt, .vtt or .json file, or a folder.")
    ] = None,
    format: Annotated[str | None, option("--format", "NAME", "txt, srt, vtt or json.")] = None,
    beams: BeamsOption = None,
    language: Annotated[
        str | None, option("--language", "CODE", "Such as de. Whisper otherwise detects it.")
    ] = None,
    translate: Annotated[bool, typer.Option("--translate", help="Write English.")] = False,
    no_timestamps: Annotated[
        bool, typer.Option("--no-timestamps", help="Let Whisper give only the words.")
    ] = False,
    save_model: Annotated[
        Path | None,
        option("--save-model", MODEL_FILE, "Write the first model with its front end before it."),
    ] = None,
    variant: VariantOption = None,
    jobs: folders.JobsOption = 1,
    cluster: folders.ClusterOption = None,
    backend: BackendOption = "cpu",
    precision: PrecisionOption = None,
    threads: ThreadsOption = None,
    settings: BackendSettingsOption = None,
    as_json: JsonOption = False,
) -> int | None:
    """Write down what is said in a recording, with Whisper or a CTC model."""
    from executor.jobs import Job
    from executor.pipelines.folder import read_folder
    from executor.pipelines.front_end import FrontEnd
    from executor.pipelines.pipeline import open_folder
    from executor.pipelines.transcription import open_transcriber, transcribe
    from executor.pipelines.transcripts import checked_format, format_of
    from interchange.files import load, save
    from interchange.files.storage import check_writable, opened

    if audio is None and save_model is None:
        raise InputError("Name a recording, or a folder of them.")
    folder = read_folder(model, variant)
    if save_model is not None:
        save(FrontEnd(folder).before(load(next(iter(folder.models.values())))), save_model)
        note(f"Wrote {save_model}")
    if audio is None:
        return None
    asked: dict[str, Any] = {"beams": beams, "language": language, "timestamps": not no_timestamps}
    asked["task"] = "translate" if translate else None
    opening: dict[str, Any] = {"backend": backend, "precision": precision}
    opening["options"] = parse_pairs(settings, "--option")

    if audio.is_dir():
        if output is None:
            raise InputError("A folder of recordings needs one for the results: add -o FOLDER.")
        opening |= {"roles": list(folder.models), "documents": folder.documents}
        task = partial(open_transcriber, settings=asked, **opening)
        suffix = f".{checked_format(format or 'txt')}"
        job = Job(task, [*folder.models.values()], audio, output, suffix, threads, "transcribe")
        return folders.run_folder(job, jobs, cluster, as_json=as_json)

    if jobs > 1 or cluster:
        raise InputError("--jobs and --cluster need a folder of recordings.")
    named = format_of(output) if output else checked_format(format or ("txt", "json")[as_json])
    if format not in (None, named):
        raise InputError(f"For --format {format}, give -o a file that ends with .{format}.")
    if as_json and output is None and named != "json":
        raise InputError(f"--json prints JSON. For --format {named} too, give -o a file.")
    if output is not None:
        check_writable(output)
    with opened(audio):  # A wrong name should not wait for the models.
        pass
    pipeline = open_folder(folder, threads=threads, **opening)
    is_live = output is None and named == "txt"
    with progress("Seconds", hidden=is_live) as show:
        on_segment = (lambda s: write(f"{s.text}\n")) if is_live else lambda s: show(int(s.end))
        transcript = transcribe(pipeline, audio, on_segment=on_segment, **asked)
    if output is not None:
        transcript.save(output)
        note(f"Wrote {output}")
    if as_json or not (output or is_live):
        write(transcript.render("json" if as_json else named))
    return None
