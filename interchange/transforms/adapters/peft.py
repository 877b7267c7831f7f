"""Adapters as Hugging Face's PEFT stores them: a config, and A and B for each layer."""

import json
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import onnx_ir as ir

from interchange.builder.adapted import Adapters, factor_names
from interchange.errors import FileError, listing
from interchange.files.arrays import read_arrays
from interchange.files.storage import PathLike, as_path, opened
from interchange.tensors import Array
from interchange.transforms.weights import read_weights

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
_PREFIX = "base_model.model."
_FACTOR = re.compile(r"(.+)\.lora_[AB]\.weight")
# Each would change what the two matrices mean.
_UNSUPPORTED = (
    "use_dora",
    "rank_pattern",
    "alpha_pattern",
    "lora_bias",
    "alora_invocation_tokens",
    "layer_replication",
)
# These first take something out of the model's own weights, which the adapter then makes up for.
_CHANGES_BASE = ("pissa", "olora", "corda", "loftq", "lora_ga")


def adapter_files(path: PathLike) -> tuple[Path, Path]:
    """The weights and the config, for a folder or for a .safetensors file."""
    place = as_path(path)
    weights = place if place.suffix.lower() == ".safetensors" else place / WEIGHTS
    return weights, weights.with_name(CONFIG)


def read_adapter(
    path: PathLike, shapes: Mapping[str, tuple[int, int]]
) -> tuple[int, float, dict[str, tuple[Array, Array]]]:
    """The rank, alpha, and the factors for a model whose layers have these inputs and outputs."""
    file, config = adapter_files(path)
    (rank, alpha), arrays = _read_config(config), read_arrays(file)
    paths = dict.fromkeys(match[1] for match in map(_FACTOR.fullmatch, arrays) if match)
    odd = arrays.keys() ^ {name for path in paths for name in factor_names(path)}
    if odd or not paths:
        raise FileError(
            f"{file} must hold pairs of lora_A and lora_B and nothing else, but differs in "
            f"{listing(sorted(odd), 3)}. Merge it with PEFT, and export the result."
        )
    factors = {}
    for theirs in paths:
        ours = _matching(theirs.removeprefix(_PREFIX), shapes, file)
        if ours in factors:
            raise FileError(f"{file} adapts several layers that could be the model's {ours}.")
        a, b = factors[ours] = arrays[factor_names(theirs)[0]], arrays[factor_names(theirs)[1]]
        if (a.shape, b.shape) != ((rank, shapes[ours][0]), (shapes[ours][1], rank)):
            raise FileError(
                f"{file} is for another model: {ours} maps {shapes[ours][0]} to {shapes[ours][1]} "
                f"values, but at rank {rank} its A is {list(a.shape)} and its B {list(b.shape)}."
            )
    return rank, alpha, factors


def _read_config(path: Path) -> tuple[int, float]:
    with opened(path) as file:
        try:
            config = json.load(file)
            rank, alpha = int(config["r"]), float(config["lora_alpha"])
        except (ValueError, KeyError, TypeError):
            raise FileError(f"{path} is no LoRA config: it needs r and lora_alpha.") from None
    used = [key for key in _UNSUPPORTED if config.get(key)]
    if str(start := config.get("init_lora_weights")).lower().startswith(_CHANGES_BASE):
        used.append(f"init_lora_weights to {start!r}")
    if used:
        raise FileError(
            f"{path} sets {used[0]}, which is not implemented. Merge the adapter with PEFT, and "
            "export the result."
        )
    return rank, alpha * rank**0.5 if config.get("use_rslora") else alpha


def _matching(path: str, ours: Collection[str], file: Path) -> str:
    """An export may be of a wrapper around the model, or of a part of it."""
    found = (
        [path]
        if path in ours
        else [own for own in ours if own.endswith(f".{path}") or path.endswith(f".{own}")]
    )
    if len(found) != 1:
        raise FileError(
            f"{file} adapts {path}, and the model has {'several' if found else 'no'} such layers. "
            f"It has {listing(found or ours, 4)}."
        )
    return found[0]


def as_peft(model: ir.Model, adapters: Adapters) -> tuple[dict[str, Any], dict[str, Array]]:
    """The config and the tensors."""
    heads = sorted({name.rpartition(".")[0] for name in adapters.also_trained})
    config = {
        "peft_type": "LORA",
        "r": adapters.rank,
        "lora_alpha": adapters.alpha,
        "target_modules": adapters.paths,
        "modules_to_save": heads or None,
    }
    return config, {_PREFIX + n: x for n, x in read_weights(model, adapters.weights).items()}
