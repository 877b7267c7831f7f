"""An exported folder, opened once."""

import warnings
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from executor.decoding.decoder import Decoder
from executor.decoding.encoder import Encoder
from executor.decoding.rows import Rows, shared_length
from executor.decoding.settings import Settings, declared_settings
from executor.decoding.trials import reads_ahead
from executor.pipelines.folder import Folder, read_folder
from executor.pipelines.front_end import FrontEnd
from executor.pipelines.preparation import declared_signature, keep_last_logits, unmerged
from executor.pipelines.text import Codec, find_codec, folder_codec
from executor.runtimes.registry import converts_models
from executor.session import Session
from interchange.arguments import typechecked
from interchange.errors import DecodingWarning, FileError, InputError, ModelError, listing
from interchange.files.reading import for_runtime
from interchange.files.storage import PathLike
from interchange.tensors import Array


class Pipeline:
    """What `load_pipeline` gives. `generate`, `transcribe` and `Chat` take it, from any thread."""

    def __init__(self, folder: Folder, sessions: Mapping[str, Session]) -> None:
        self.folder, self.sessions = folder, dict(sessions)
        self.decoders = [sessions[role] for role in ("model", "later") if role in sessions]
        self.keeps_cache = False
        self._kept: Rows | None = None

    def __repr__(self) -> str:
        files = ", ".join(path.name for path in self.folder.models.values())
        return f"<Pipeline on {self.decoders[0].backend}: {self.folder.name} ({files})>"

    @property
    def first(self) -> Session:
        """The model that takes the user's input: the encoder, if there is one."""
        return next(iter(self.sessions.values()))

    @property
    def reads_text(self) -> bool:
        dtype = self.first.inputs[0].dtype
        return dtype is None or "float" not in dtype.name

    @cached_property
    def encoder(self) -> Encoder | None:
        if "encoder" not in self.sessions:
            return None
        try:
            return Encoder(self.sessions["encoder"], *self.decoders)
        except ModelError as error:
            raise self._mismatch(error) from None

    @cached_property
    def decoder(self) -> Decoder:
        decoder = self.decoder_with({}, None)
        gives_cache = any(port.name.startswith("present") for port in self.decoders[0].outputs)
        if gives_cache and not decoder.has_state and self.folder.models:
            path = self.folder.models["model"]
            absent = path.name.replace("decoder_model", "decoder_with_past_model")
            warnings.warn(
                f"{path} gives a cache but takes none, so each step reads all tokens again. "
                + (f"{absent} would take it." if absent != path.name else "Export it with past."),
                DecodingWarning,
                stacklevel=2,
            )
        return decoder

    def decoder_with(
        self, feeds: Mapping[str, Any], state: Mapping[str, str | None] | None
    ) -> Decoder:
        encoded = self.encoder.fills if self.encoder else ()
        head_size = self.folder.size("head_size", "head_dim", "d_kv")
        try:
            return Decoder(
                *self.decoders, feeds=feeds, encoded=encoded, state=state, head_size=head_size
            )
        except ModelError as error:
            raise self._mismatch(error) from None

    def _mismatch(self, error: ModelError) -> ModelError:
        files = [path.name for path in self.folder.models.values()]
        return ModelError(f"In {listing(files)}: {error}") if len(files) > 1 else error

    @cached_property
    def codec(self) -> Codec | None:
        if self.folder.is_one_file:
            own = find_codec(self.decoders[0], None)
            if own or "tokenizer.json" not in self.folder.documents:
                return own
        return folder_codec(self.folder, self.vocabulary)

    @cached_property
    def front_end(self) -> FrontEnd:
        return FrontEnd(self.folder)

    @cached_property
    def features(self) -> Session:
        """The front end, on the backend of the models."""
        return self.decoders[0].with_model(self.front_end.model())

    @property
    def vocabulary(self) -> int | None:
        """How many tokens the model scores, if it says so."""
        shapes = (port.shape for port in self.decoders[0].outputs if port.name == "logits")
        size = (next(shapes, None) or [None])[-1]
        return size if isinstance(size, int) else None

    @cached_property
    def generation(self) -> tuple[dict[str, Any], str]:
        """The generation config, and its file."""
        return ({}, "") if self.folder.is_one_file else self.folder.generation()

    def settings(self) -> Settings:
        return declared_settings(*self.generation)

    @cached_property
    def context_length(self) -> int | None:
        """The most tokens that the decoder was made for."""
        keys = ("context_length", "max_target_positions", "max_position_embeddings")
        own = () if self.encoder else ("n_positions",)  # Beside an encoder, that is the encoder's.
        return None if self.folder.is_one_file else self.folder.size(*keys, *own)

    def opening(self, prompt: Sequence[int]) -> list[int]:
        """The tokens that the decoder reads before it adds any."""
        if self.encoder is None:
            return list(prompt)
        config, source = self.generation
        for key in ("decoder_start_token_id", "bos_token_id"):
            if isinstance(token := config.get(key), int):
                return [token]
        raise FileError(f"{source} is missing, or gives no decoder_start_token_id to start from.")

    def start(
        self, decoder: Decoder, prompts: Sequence[Sequence[int]], side: str = "left"
    ) -> tuple[Rows, Array]:
        """Reads the prompts, and gives their rows and the logits that follow each."""
        if (rows := self._kept) and rows.decoder is decoder and len(prompts) == 1:
            rows.select([0])
            read = rows.tokens[0].tolist()
            shared = shared_length(read, prompts[0][:-1])
            if shared and (decoder.can_rewind or shared == len(read)):
                rows.rewind(len(read) - shared)
                fresh = np.array([prompts[0][shared:]])
                return rows, rows.advance(fresh, at_once=reads_ahead(rows))[:, 0]
        rows = Rows(
            decoder, len(prompts), self.encoder.of_tokens(prompts) if self.encoder else None
        )
        logits = rows.start([self.opening(prompt) for prompt in prompts], side)
        self._kept = rows if self.keeps_cache and not self.encoder else None
        return rows, logits


@typechecked
def load_pipeline(
    folder: PathLike,
    backend: str = "cpu",
    *,
    variant: str | None = None,
    threads: int | None = None,
    precision: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Pipeline:
    """Opens an exported folder once, for `generate`, `transcribe` and `Chat`.

    Args:
        folder: A folder from Optimum or onnxruntime-genai, one with its models under `onnx/`, or
            the name of a Hugging Face repository.
        backend: As for `Session`, and so are `threads`, `precision` and `options`.
        variant: Which files to take, by the end of their names: `q4` for `model_q4.onnx`.
    """
    found = read_folder(folder, variant)
    return open_folder(found, backend, threads=threads, precision=precision, options=options)


def open_folder(
    folder: Folder, backend: str, *, as_shipped: bool = False, **settings: Any
) -> Pipeline:
    """Opens each model. With `as_shipped`, none is first rewritten for speed."""
    sessions = {}
    is_alone = len(folder.models) == 1 and "preprocessor_config.json" not in folder.documents
    for role, path in folder.models.items():
        with for_runtime(path) as model:
            if is_alone and not (as_shipped or folder.is_one_file):
                keep_last_logits(model)
            is_split = role == "model" and converts_models(backend) and not as_shipped
            for part, graph in (unmerged(model) if is_split else {role: model}).items():
                said = None if folder.is_one_file else declared_signature(folder, graph)
                sessions[part] = Session(
                    graph, backend, match_dimensions=False, signature=said, **settings
                )
    return Pipeline(folder, sessions)


def check_reads_text(pipeline: Pipeline, for_speech: str) -> None:
    folder = pipeline.folder
    is_preprocessed = "preprocessor_config.json" in folder.documents and not folder.is_one_file
    if is_preprocessed and not pipeline.reads_text:
        taken = pipeline.first.inputs[0].name
        raise InputError(f"{folder.name} takes {taken!r}, and no text. For speech, {for_speech}.")


def as_pipeline(source: Session | Pipeline | PathLike) -> Pipeline:
    if isinstance(source, Session):
        return Pipeline(Folder("", {}, {}, is_one_file=True), {"model": source})
    return source if isinstance(source, Pipeline) else load_pipeline(source)
