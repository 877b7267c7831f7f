"""Writes a copy of an exported folder with other models in it."""

import re
import shutil
from collections.abc import Mapping

import onnx_ir as ir

from executor.pipelines.folder import Folder
from interchange.files import atomic, save
from interchange.files.storage import PathLike, atomic_folder, opened

# Other variants, and the weights that were exported, would not match the new models.
_WEIGHTS = re.compile(r"\.(onnx\w*|data|safetensors|bin|pth?|h5|msgpack|gguf)(\.|$)")


def write_folder(folder: Folder, models: Mapping[str, ir.Model], path: PathLike) -> None:
    """`models` are by the names of their files. Those that it lacks are copied."""
    with atomic_folder(path) as target:
        for source in folder.models.values():
            place = target / source.relative_to(folder.sources[-1])
            place.parent.mkdir(exist_ok=True)
            save(models.get(source.name, source), place)
        for source in (file for each in folder.sources for file in each.iterdir()):
            if source.is_file() and not _WEIGHTS.search(source.name):
                with opened(source) as old, atomic(target / source.name) as new:
                    shutil.copyfileobj(old, new)
