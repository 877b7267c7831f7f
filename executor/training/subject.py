"""What is trained: a model or an exported folder, perhaps with adapters and a new head."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from glob import escape
from operator import itemgetter
from typing import Any

import onnx_ir as ir

from executor.pipelines.folder import Folder, folder_or_none, is_folder, read_configs, read_folder
from executor.pipelines.pipeline import Pipeline, check_reads_text
from executor.pipelines.preparation import declared_signature, unmerged
from executor.pipelines.text import Codec, find_codec, folder_codec
from executor.session import Session
from executor.training.records import Record, label_names
from interchange.builder.adapted import Adapters
from interchange.errors import InputError
from interchange.files import ModelLike, as_model
from interchange.files.metadata import encode_entry, read_entry
from interchange.tensors import Array
from interchange.transforms.adapters import lora
from interchange.transforms.adapters.projections import find_projections
from interchange.transforms.heads import LABELS_KEY, with_head
from interchange.transforms.training import eval_mode, with_weights


class Subject:
    def __init__(self, given: ModelLike, variant: str | None) -> None:
        self._given: Any = given
        self.folder = folder_or_none(given, variant)
        model = as_model(self.folder.models["model"] if self.folder else given)
        # Of a decoder in two parts, the first reads whole texts.
        parts = unmerged(model) if self.folder else {"model": model}
        self.model, self.labels = parts["model"], list[str]()
        self._is_part = self.folder is not None and "later" in parts | self.folder.models
        self._swappable = False

    def add_adapters(self, rank: int | None, *, swappable: bool, **settings: Any) -> None:
        if rank is not None:
            self.model = lora(self.model, rank, swappable=swappable, **settings)
            self._swappable = swappable
        elif swappable or settings["alpha"] is not None or settings["targets"] is not None:
            raise InputError("Settings of adapters need their rank: give `lora` (--lora).")
        elif self._is_part and not Adapters.of(self.model):
            raise InputError(
                "This folder's decoder is in two parts, which only adapters keep in step. Give "
                "`lora` (--lora)."
            )

    def add_head(self, head: int | bool, records: Sequence[Record], **settings: Any) -> None:
        self.labels = label_names(records)
        if head is True and not self.labels:
            raise InputError("The data has no labels to count. Give the head its size.")
        size = len(self.labels) if head is True else head
        if size < len(self.labels) or (size > len(self.labels) and _are_named(records)):
            raise InputError(f"The data has {len(self.labels)} classes, not {size}.")
        self.labels = list(map(str, range(size))) if size > len(self.labels) > 0 else self.labels
        self.model = with_head(self.model, size, **settings)

    def find_labels(self, records: Sequence[Record]) -> None:
        """For a model that has its head, whose outputs have an order already."""
        if not _are_named(records):
            self.labels = label_names(records)
            return
        stored = read_entry(self.model, LABELS_KEY, itemgetter("labels"), "Give a new `head`.")
        names = self._documents.config("config.json", "id2label")
        self.labels = stored or [str(names.get(str(number))) for number in range(len(names))]
        if not self.labels:
            raise InputError(
                "The model does not name its classes. Give labels as numbers, or a new `head` "
                "(--head)."
            )

    @cached_property
    def _documents(self) -> Folder:
        is_path = isinstance(self._given, str | os.PathLike)
        return self.folder or (read_folder(self._given) if is_path else Folder("", {}, {}, True))

    def pipeline(self, opened: Callable[..., Session], folder: Folder | None = None) -> Pipeline:
        """What knows the meaning of each input. The model that is trained is never run there."""
        folder = folder or self._documents
        said = declared_signature(folder, self.model) if self.folder else None
        sessions = {"model": Session(self.model, "reference", signature=said)}
        if "encoder" in folder.models:
            sessions = {"encoder": opened(folder.models["encoder"]), **sessions}
        return Pipeline(folder, sessions)

    def for_text(self, tokenizer: Any, opened: Callable[..., Session]) -> tuple[Pipeline, Codec]:
        folder = self._documents
        if isinstance(tokenizer, str | os.PathLike) and is_folder(tokenizer):
            folder = Folder(folder.name, folder.models, read_configs(tokenizer), folder.is_one_file)
            tokenizer = None
        pipeline = self.pipeline(opened, folder)
        check_reads_text(pipeline, 'each sample is {"audio": FILE, "text": ...}')
        is_own = tokenizer or not folder.documents
        codec = find_codec(pipeline.decoders[0], tokenizer) if is_own else None
        if codec is None and self.labels and "tokenizer.json" in folder.documents:
            codec = folder_codec(folder, None)
        if (codec := codec or pipeline.codec) is None:
            raise InputError("Text needs the model's tokenizer. Give `tokenizer` (--tokenizer).")
        return pipeline, codec

    def trained(self, weights: Mapping[str, Array]) -> tuple[ir.Model, dict[str, ir.Model]]:
        """The model with new weights, and the files of a folder that change with it."""
        model = eval_mode(with_weights(self.model, weights))
        if self.labels:
            model.metadata_props[LABELS_KEY] = encode_entry({"labels": self.labels})
        if self.folder is None:
            return model, {}
        paths = [path for role, path in self.folder.models.items() if role != "encoder"]
        if not self._is_part:
            return model, {paths[0].name: model}
        parts = {path.name: self._adapted(as_model(path), weights) for path in paths}
        return parts[paths[0].name], parts

    def _adapted(self, model: ir.Model, weights: Mapping[str, Array]) -> ir.Model:
        """A file of the decoder, with those of the trained adapters whose layers it has."""
        adapters = Adapters.of(self.model)
        assert adapters is not None
        if not Adapters.of(model):
            own = {part.path for each in find_projections(model) for part in each.parts}
            if not (targets := [escape(path) for path in adapters.paths if path in own]):
                return model
            settings: dict[str, Any] = {"alpha": adapters.alpha, "swappable": self._swappable}
            model = lora(model, adapters.rank, targets=targets, **settings)
        return with_weights(
            model, {n: x for n, x in weights.items() if n in model.graph.initializers}
        )


def _are_named(records: Sequence[Record]) -> bool:
    return bool(records) and isinstance(records[0].label, str)
