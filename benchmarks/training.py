"""Whole training steps through `train`, beside PyTorch and PEFT on the same batch.

Each side runs in a process of its own, whose peak memory counts its libraries too.
"""

import time
from collections.abc import Iterator
from statistics import median
from typing import Any

import numpy as np

import executor as ex
from benchmarks.harness import Figure, in_fresh_process, peak_bytes
from tests.support.published import model_path
from tests.support.published_folders import folder_path

MINILM, SMOL = "sentence-transformers/all-MiniLM-L6-v2", "HuggingFaceTB/SmolLM2-135M-Instruct"
_STEPS, _WARM_UP, _RANK = 8, 2, 8
Batch = dict[str, np.ndarray]


def _costs(ends: list[float]) -> tuple[float, float]:
    return median(np.diff(ends)[_WARM_UP:]), peak_bytes() / 2**20


def ours(model: Any, batch: Batch, threads: int, settings: dict[str, Any]) -> tuple[float, float]:
    ends: list[float] = []

    def note(*_: object) -> None:
        ends.append(time.perf_counter())

    ex.train(model, [batch] * _STEPS, lr=1e-5, threads=threads, progress=note, **settings)
    return _costs(ends)


def theirs(name: str, batch: Batch, threads: int) -> tuple[float, float]:
    import torch
    import transformers

    torch.set_num_threads(threads)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    inputs = {key: torch.from_numpy(batch[key]) for key in ("input_ids", "attention_mask")}
    target, ends = torch.from_numpy(batch["target"]), []
    if name == MINILM:
        module = transformers.AutoModel.from_pretrained(name, add_pooling_layer=False)
    else:
        import peft

        module = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        module = peft.get_peft_model(module, peft.LoraConfig(r=_RANK, target_modules="all-linear"))
    optimizer = torch.optim.AdamW([p for p in module.parameters() if p.requires_grad], 1e-5)
    for _ in range(_STEPS):
        optimizer.zero_grad()
        if name == MINILM:
            torch.nn.functional.mse_loss(module(**inputs)[0], target).backward()
        else:
            module(**inputs, labels=target, use_cache=False).loss.backward()
        optimizer.step()
        ends.append(time.perf_counter())
    return _costs(ends)


def tokens(rows: int, length: int) -> Batch:
    ids = np.random.default_rng(0).integers(1000, 20000, (rows, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)}


def figures(title: str, found: Any, peer: str, given: Any, targets: Any) -> Iterator[Figure]:
    yield Figure(f"{title}: a step", found[0], peer, given[0], targets[0])
    yield Figure(f"{title}: peak memory", found[1], peer, given[1], targets[1], "MiB")


def measure(threads: int) -> Iterator[Figure]:
    for length in 32, 128:
        batch = tokens(16, length) | {"target": np.zeros((16, length, 384), np.float32)}
        batch["token_type_ids"] = np.zeros((16, length), np.int64)
        given = in_fresh_process(theirs, MINILM, batch, threads)
        for recompute in (False, True)[: 1 + (length > 32)]:
            settings = {"loss": "mse", "recompute": recompute}
            found = in_fresh_process(ours, model_path("minilm"), batch, threads, settings)
            title = f"MiniLM, 16 x {length}" + ", recomputing" * recompute
            yield from figures(
                title, found, "PyTorch", given, [None] * 2 if recompute else (0.8, 1)
            )

    for rows, length in (4, 64), (16, 32):
        batch, empty = tokens(rows, length), np.zeros((rows, 3, 0, 64), np.float32)
        batch["target"] = batch["input_ids"]
        batch |= {f"past_key_values.{n}.{k}": empty for n in range(30) for k in ("key", "value")}
        settings = {"loss": "next_token", "of": "logits", "lora": _RANK, "recompute": True}
        found = in_fresh_process(ours, folder_path("smol-int4"), batch, threads, settings)
        given = in_fresh_process(theirs, SMOL, batch, threads)
        title = f"LoRA on SmolLM2-135M int4, {rows} x {length}, recomputing"
        yield from figures(title, found, "PEFT in float32", given, (1, 0.5))
