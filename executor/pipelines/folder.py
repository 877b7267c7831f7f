"""Finds the files of an exported folder, here or on the Hugging Face Hub, and reads its configs."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from executor.data.json_files import parse_json
from executor.decoding.settings import KNOWN_KEYS
from interchange.errors import FileError, InputError, listing
from interchange.examples import model_path
from interchange.extras import require
from interchange.files.content import read_text_file
from interchange.files.storage import PathLike, as_path, read_errors

GENAI = "genai_config.json"
_DOCUMENTS = (
    *("config.json", "generation_config.json", GENAI, "preprocessor_config.json"),
    *("processor_config.json", "tokenizer.json", "tokenizer_config.json", "vocab.json"),
    *("special_tokens_map.json", "chat_template.jinja", "chat_template.json"),
)
_ENCODER, _MERGED = "encoder_model", "decoder_model_merged"
_FIRST, _LATER = "decoder_model", "decoder_with_past_model"
_FILE = re.compile(rf"(onnx/)?({_ENCODER}|{_MERGED}|{_LATER}|{_FIRST}|model)(?:[_.-](.+))?\.onnx")
_PLAIN = "default"
_REPOSITORY = re.compile(r"(\w[\w.-]*/\w[\w.-]*)((?:/\w[\w.-]*)*)")


@dataclass(frozen=True)
class Folder:
    """All that is needed of a folder. Only the models are left on the disk."""

    name: str
    models: dict[str, Path]
    """The `model`, perhaps with an `encoder` before it and a `later` one for steps with a cache."""
    documents: dict[str, str]
    is_one_file: bool = False
    """A model was named rather than its folder, so the folder's way of decoding does not apply."""
    sources: tuple[Path, ...] = ()
    """Where its other files lie: the folder itself, perhaps after a parent that has its configs."""

    def path(self, document: str) -> str:
        return str(Path(self.name, document))

    def text(self, document: str, purpose: str) -> str:
        if document not in self.documents:
            raise FileError(
                f"{self.path(document)} is missing, and {purpose} needs it. Copy it from the "
                "model that was exported."
            )
        return self.documents[document]

    def config(self, document: str, *keys: str) -> dict[str, Any]:
        """A JSON object, or one within it. What is absent is empty."""
        found = parse_json(self.documents.get(document, "{}"), self.path(document))
        for key in keys:
            found = found.get(key, {}) if isinstance(found, dict) else found
        if not isinstance(found, dict):
            raise FileError(f"{self.path(document)} is no config: a JSON object was expected.")
        return found

    def generation(self) -> tuple[dict[str, Any], str]:
        """The generation config in the keys of transformers, and the file that it comes from."""
        if GENAI in self.documents:
            tokens = {k: v for k, v in self.config(GENAI, "model").items() if k in KNOWN_KEYS}
            # Its max_length is merely the size of the cache.
            found = tokens | self.config(GENAI, "search") | {"max_length": None}
            return self.config("generation_config.json") | found, self.path(GENAI)
        older = {k: v for k, v in self.config("config.json").items() if k in KNOWN_KEYS}
        if "generation_config.json" not in self.documents:
            return older, self.path("config.json")
        tokens = {k: v for k, v in older.items() if re.match("bos|eos|decoder_start", k)}
        return tokens | self.config("generation_config.json"), self.path("generation_config.json")

    def size(self, *keys: str) -> int | None:
        """The first of some sizes of the model that a config gives."""
        genai = self.config(GENAI, "model") | self.config(GENAI, "model", "decoder")
        config = self.config("config.json") | genai
        return next((config[key] for key in keys if isinstance(config.get(key), int)), None)


def is_folder(source: object) -> bool:
    """Whether an argument names an exported folder or a repository, rather than a model."""
    if not isinstance(source, str | os.PathLike):
        return False
    configs = ("config.json", "generation_config.json", "preprocessor_config.json", GENAI)
    is_exported = any(os.path.isfile(Path(source, name)) for name in configs)  # noqa: PTH113
    return is_exported or _is_repository(source)


def folder_or_none(source: Any, variant: str | None) -> Folder | None:
    """The folder that an argument names, or None if it is a model."""
    if is_folder(source):
        return read_folder(source, variant)
    if variant is not None:
        raise InputError("A variant is chosen among the files of a folder, but this is none.")
    return None


def read_folder(source: PathLike, variant: str | None = None) -> Folder:
    """The files of a folder, of a repository, or of one model and what lies beside it."""
    root = _download(str(source), variant) if _is_repository(source) else as_path(source)
    with read_errors(root):
        if not root.is_dir():
            return _around(model_path(os.fspath(source)), variant)
        found = (*root.iterdir(), *root.glob("onnx/*"))
        names = [path.relative_to(root).as_posix() for path in found]
    # The models may have a folder of their own, below the configs.
    parent, sources = root.absolute().parent, [root]
    if root.absolute().name == "onnx" and "config.json" not in names and read_documents(parent):
        sources.insert(0, parent)
    documents = {name: text for each in sources for name, text in read_documents(each).items()}
    folder = Folder(str(source), {}, documents, sources=tuple(sources))
    folder.models.update((r, root / n) for r, n in _choose(folder, names, variant).items())
    return folder


def read_configs(source: PathLike) -> dict[str, str]:
    """The configs and the tokenizer of a folder or a repository, which need not hold a model."""
    is_remote = _is_repository(source)
    return read_documents(_download(str(source), None, models=False) if is_remote else Path(source))


def _around(model: Path, variant: str | None) -> Folder:
    if variant is not None:
        raise InputError(f"A variant is chosen among the files of a folder, but {model} is none.")
    root = model.absolute().parent
    if root.name == "onnx" and not (root / "tokenizer.json").is_file():
        root = root.parent
    return Folder(str(root), {"model": model}, read_documents(root), is_one_file=True)


def read_documents(root: Path) -> dict[str, str]:
    paths = filter(os.path.isfile, (root / name for name in _DOCUMENTS))
    return {path.name: read_text_file(path) for path in paths}


def _choose(folder: Folder, names: Collection[str], variant: str | None) -> dict[str, str]:
    """The file for each part of the model."""
    variants: dict[str, dict[str, str]] = {}
    if GENAI in folder.documents:
        parts = {"encoder": "encoder", "model": "decoder"}
        named = {r: folder.config(GENAI, "model", p).get("filename") for r, p in parts.items()}
        if not named["model"] or variant not in (None, _PLAIN):
            raise FileError(f"{folder.path(GENAI)} names no {variant or 'decoder'} file.")
        chosen = {role: str(name) for role, name in named.items() if name}
    else:
        for match in filter(None, map(_FILE.fullmatch, sorted(names))):
            variants.setdefault(match[3] or _PLAIN, {}).setdefault(match[2], match[0])
        chosen = _of_variant(folder, variants, variant) if variants else _only_model(folder, names)
    if missing := [name for name in chosen.values() if name not in names]:
        raise FileError(f"{folder.path(missing[0])} is missing. Copy or export the folder again.")
    return chosen


def _of_variant(
    folder: Folder, variants: dict[str, dict[str, str]], variant: str | None
) -> dict[str, str]:
    wanted = variant or (_PLAIN if len(variants) > 1 else next(iter(variants)))
    if wanted not in variants:
        raise InputError(
            f"{folder.name} has no variant {wanted!r}. Choose one of "
            f"{listing(variants)} with --variant."
        )
    files = variants[wanted]
    stem, example = next(iter(files.items()))
    main = next(
        (s for s in (_MERGED, _FIRST, "model") if s in files),
        _FIRST if _LATER in files else _MERGED,
    )
    stems = {"model": main} | ({"later": _LATER} if main == _FIRST and _LATER in files else {})
    is_encoded = any(_ENCODER in others for others in variants.values())
    if main != "model" and (is_encoded or folder.config("config.json").get("is_encoder_decoder")):
        stems = {"encoder": _ENCODER, **stems}
    return {role: files.get(s) or example.replace(stem, s, 1) for role, s in stems.items()}


def _only_model(folder: Folder, names: Collection[str]) -> dict[str, str]:
    models = sorted(name for name in names if name.endswith(".onnx"))
    if not models:
        raise FileError(
            f"{folder.name} holds no ONNX file, such as model.onnx or {_MERGED}.onnx. Export the "
            "model first, as with optimum-cli export onnx."
        )
    if len(models) > 1:
        raise FileError(
            f"{folder.name} holds {listing(models)}. Name one, or call them model.onnx, or "
            f"{_ENCODER}.onnx and {_FIRST}.onnx."
        )
    return {"model": models[0]}


def _is_repository(source: PathLike) -> bool:
    """A name such as `owner/model` that cannot be meant as a path here."""
    if not isinstance(source, str) or not _REPOSITORY.fullmatch(source):
        return False
    is_file = PurePosixPath(source).suffix.startswith((".onnx", ".pb", ".json", ".textproto"))
    return not is_file and not os.path.exists(source.partition("/")[0])  # noqa: PTH110


def _download(source: str, variant: str | None, *, models: bool = True) -> Path:
    """Fetches the configs and one variant's models into Hugging Face's cache."""
    hub = require("huggingface_hub", "hub")
    match = _REPOSITORY.fullmatch(source)
    assert match is not None
    repository, inner = match[1], f"{match[2]}/".lstrip("/")

    def fetch(names: Collection[str], **options: bool) -> Path:
        patterns = [inner + name for name in names]
        return Path(hub.snapshot_download(repository, allow_patterns=patterns, **options), inner)

    try:
        try:
            listed = [
                n.removeprefix(inner)
                for n in hub.list_repo_files(repository)
                if n.startswith(inner)
            ]
        except Exception as error:
            if hasattr(error, "response"):  # The Hub has answered, with a refusal.
                raise
            return fetch(_DOCUMENTS, local_files_only=True)
        root = fetch(_DOCUMENTS)
        chosen = (
            _choose(Folder(source, {}, read_documents(root)), listed, variant) if models else {}
        )
        return fetch([f"{name}*" for name in chosen.values()]) if chosen else root
    except (FileError, InputError):
        raise
    except Exception as error:  # The library passes on those of its HTTP client.
        cause = str(error).strip().partition("\n")[0]
        raise FileError(
            f"{source} is no folder here, and cannot be fetched from the Hugging Face Hub: {cause}"
        ) from error
