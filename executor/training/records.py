"""Reads texts and transcripts: a JSON object on each line, or a list of such objects."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from executor.data.json_files import parse_json
from interchange.errors import InputError
from interchange.files.content import read_text_file
from interchange.tensors import Array

_TEXTS = ("text", "prompt", "messages")
_FORMS = (
    '{"text": ...}, {"text": ..., "label": ...}, {"prompt": ..., "completion": ...}, '
    '{"audio": FILE, "text": ...}, or {"messages": [...]} that ends with the assistant\'s turn'
)


class Record(NamedTuple):
    place: str
    prompt: str | Sequence[Mapping[str, Any]] | None
    """What the model is given, and does not learn."""
    answer: str | None
    label: str | int | None = None
    audio: Path | Array | None = None
    """A recording of the answer."""
    language: str | None = None


def read_records(data: Any) -> list[Record] | None:
    """None if the data is no text."""
    if isinstance(data, str | os.PathLike) and Path(data).suffix.lower() in (".jsonl", ".ndjson"):
        lines = enumerate(read_text_file(Path(data)).split("\n"), 1)
        places = {f"{data}, line {number}": line for number, line in lines if line.strip()}
        found = [
            _record(parse_json(x, place), place, Path(data).parent) for place, x in places.items()
        ]
    elif isinstance(data, list | tuple) and data and _is_text(data[0]):
        found = [_record(fields, f"Sample {number}", Path()) for number, fields in enumerate(data)]
    else:
        return None
    if not found:
        raise InputError(f"{data} holds no samples.")
    if odd := [r for r in found if type(r.label) is not type(found[0].label)]:
        raise InputError(f"{odd[0].place} differs from the first in its label. Give all one kind.")
    return found


def _is_text(fields: Any) -> bool:
    if not isinstance(fields, Mapping):
        return False
    return "messages" in fields or any(isinstance(fields.get(key), str) for key in _TEXTS)


def _record(fields: Any, place: str, folder: Path) -> Record:
    """The name of a recording counts from `folder`."""
    match fields:
        case {"text": str(text), "label": str() | int() as label}:
            return Record(place, text, None, label if isinstance(label, str) else int(label))
        case {"audio": str() | os.PathLike() | np.ndarray() as audio, "text": str(text)}:
            source = audio if isinstance(audio, np.ndarray) else folder / audio
            language = fields.get("language")
            return Record(place, None, text, None, source, language and str(language))
        case {"text": str(text)} if not fields.keys() & {"label", "audio"}:
            return Record(place, None, text)
        case {"prompt": str(prompt), "completion": str(answer)}:
            return Record(place, prompt, answer)
        case {"messages": [*earlier, {"role": "assistant", "content": str(answer)}]} if earlier:
            return Record(place, earlier, answer)
    raise InputError(f"{place} is none of {_FORMS}.")


def label_names(records: Sequence[Record]) -> list[str]:
    """The classes, in the order of a new head's outputs."""
    labels = {record.label for record in records if record.label is not None}
    if numbers := [label for label in labels if isinstance(label, int)]:
        return list(map(str, range(max(numbers) + 1)))
    return sorted(map(str, labels))
