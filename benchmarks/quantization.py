"""`quantize` on published models, judged on English sentences that the search did not see."""

import random
import re
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx

import executor as ex
import interchange as ix
from benchmarks.harness import Figure, plain_session, race
from tests.support.published import model_path
from tests.support.published_folders import folder_path

Batch = dict[str, Any]
_GIVEN, _UNSEEN, _BATCH = 16, 8, 8


def batches(tokenizer: Any) -> list[Batch]:
    """Of sentences from Python's own manual."""
    text = " ".join(" ".join(topics.values()).split())
    sentences = sorted(set(re.findall(r"(?<=\. )[A-Z][a-z ,]{40,200}\.", text)))
    random.Random(0).shuffle(sentences)
    parts = (sentences[at * _BATCH : (at + 1) * _BATCH] for at in range(_GIVEN + _UNSEEN))
    return [dict(tokenizer(part, padding=True, return_tensors="np")) for part in parts]


def hidden_states(run: Callable[[Batch], Any], unseen: Sequence[Batch]) -> np.ndarray:
    return np.concatenate([run(feeds)[feeds["attention_mask"] == 1] for feeds in unseen])


def judged(
    name: str,
    original: Path,
    copy: Path,
    unseen: Sequence[Batch],
    threads: int,
    targets: Sequence[float | None] = (None, None, None),
    *,
    in_half_precision: bool = False,
) -> Iterator[Figure]:
    """The error, size and time of a copy. Only the reference computes in true half precision."""
    sessions = [plain_session(str(path), threads) for path in (copy, original)]
    runs = [lambda feeds, s=s: s.run(None, feeds)[0] for s in sessions]
    times = race(*(partial(hidden_states, run, unseen) for run in runs), rounds=5)
    if in_half_precision:
        reference = ex.Session(copy, "reference")
        runs[0] = lambda feeds: next(iter(reference.run(feeds).values()))
    found, right = (hidden_states(run, unseen) for run in runs)
    norms = float(np.linalg.norm(found - right)), float(np.linalg.norm(right))
    sizes = [path.stat().st_size / 2**20 for path in (copy, original)]
    yield Figure(f"{name}: error", norms[0], "the outputs", norms[1], targets[0], "(norm)")
    yield Figure(f"{name}: size", sizes[0], "the original", sizes[1], targets[1], "MiB")
    yield Figure(f"{name}: time", times[0], "the original", times[1], targets[2])


def measure(threads: int) -> Iterator[Figure]:
    from onnxruntime.quantization import quantize_dynamic
    from transformers import AutoTokenizer

    minilm, t5 = Path(model_path("minilm")), Path(folder_path("t5"))
    encoder = t5 / "encoder_model.onnx"
    words = batches(
        partial(
            AutoTokenizer.from_pretrained("Xenova/all-MiniLM-L6-v2"), return_token_type_ids=True
        )
    )
    pieces = batches(AutoTokenizer.from_pretrained(t5))
    cases = [
        ("MiniLM", minilm, words, "int8", (0.02, 0.33, None)),
        ("MiniLM", minilm, words, "int8", (0.05, 0.30, 0.65)),
        ("flan-t5-small's encoder", encoder, pieces, "float16", (0.01, 0.6, None)),
    ]
    with TemporaryDirectory() as folder:
        copy = Path(folder, "copy.onnx")
        for label, original, feeds, to, targets in cases:
            name, start = f"{label}, {to} within {targets[0]}", time.perf_counter()
            result = ex.quantize(original, to, feeds=feeds[:_GIVEN], max_error=targets[0])
            yield Figure(f"{name}: the search", time.perf_counter() - start, "our budget", 120, 1)
            ix.save(result.model, copy)
            yield from judged(
                name,
                original,
                copy,
                feeds[_GIVEN:],
                threads,
                targets,
                in_half_precision=to == "float16",
            )
        quantize_dynamic(onnx.load(minilm), copy, per_channel=True, reduce_range=True)
        yield from judged(
            "MiniLM by onnxruntime's quantiser", minilm, copy, words[_GIVEN:], threads
        )
