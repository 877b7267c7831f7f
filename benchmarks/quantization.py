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
from onnx.version_converter import convert_version
from scipy.special import log_softmax

import executor as ex
from benchmarks.harness import Figure, in_fresh_process, peak_bytes, plain_session, race
from tests.support.published import model_path
from tests.support.published_folders import folder_path, speech_path

Batch = dict[str, Any]
_GIVEN, _UNSEEN, _BATCH = 16, 8, 8


def manual_sentences() -> list[str]:
    """Of Python's own manual."""
    text = " ".join(" ".join(topics.values()).split())
    sentences = sorted(set(re.findall(r"(?<=\. )[A-Z][a-z ,]{40,200}\.", text)))
    random.Random(0).shuffle(sentences)
    return sentences


def batches(tokenizer: Any) -> list[Batch]:
    sentences = manual_sentences()
    parts = (sentences[at * _BATCH : (at + 1) * _BATCH] for at in range(_GIVEN + _UNSEEN))
    return [dict(tokenizer(part, padding=True, return_tensors="np")) for part in parts]


def hidden_states(run: Callable[[Batch], Any], unseen: Sequence[Batch]) -> np.ndarray:
    real = (feeds["attention_mask"] == 1 if "attention_mask" in feeds else ... for feeds in unseen)
    return np.concatenate([run(feeds)[where] for feeds, where in zip(unseen, real, strict=True)])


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
    with TemporaryDirectory() as folder:
        for part in text_encoders, resnet, wav2vec2, decoder:
            yield from part(Path(folder, part.__name__), threads)


def by_peers(original: Path, given: Sequence[Batch]) -> Iterator[tuple[str, onnx.ModelProto]]:
    """The int8 copies that other tools make."""
    import nncf
    import onnxsim
    from onnxruntime.quantization import quantize_dynamic

    with TemporaryDirectory() as folder:
        path = Path(folder, "copy.onnx")
        quantize_dynamic(onnx.load(original), path, per_channel=True, reduce_range=True)
        yield "onnxruntime's quantiser", onnx.load(path)
    # Neither quantises at opset 11, and onnxsim needs declared types.
    newer = onnx.shape_inference.infer_shapes(convert_version(onnx.load(original), 13))
    nncf.disable_logging()
    kind = nncf.ModelType.TRANSFORMER
    yield "NNCF", nncf.quantize(newer, nncf.Dataset(given), model_type=kind)
    yield "onnxsim", onnxsim.simplify(onnxsim.quantize_dynamic(newer))[0]


def memory_of_search(path: Path, feeds: Sequence[Batch]) -> int:
    """What it adds to a process that has searched a tiny model."""
    ex.quantize("example:tagger", max_error=0.1)
    before = peak_bytes()
    ex.quantize(path, feeds=feeds, max_error=0.05)
    return peak_bytes() - before


def resnet(stem: Path, threads: int) -> Iterator[Figure]:
    """On crops of the two photographs that come with scikit-learn."""
    from sklearn.datasets import load_sample_images

    rng, photos = np.random.default_rng(0), load_sample_images().images
    corners = rng.integers(0, (427 - 224, 640 - 224), (_GIVEN + _UNSEEN, 2))
    crops = (photos[n // 4 % 2][y : y + 224, x : x + 224] for n, (y, x) in enumerate(corners))
    scaled = ((crop / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225) for crop in crops)
    feeds = [{"pixel_values": np.float32(x.transpose(2, 0, 1)[None])} for x in scaled]
    original, copy = Path(model_path("microsoft_resnet50")), stem.with_suffix(".onnx")
    ex.quantize(original, feeds=feeds[:_GIVEN], max_error=0.05, activations="static").save(copy)
    name = "ResNet-50, static int8 within 0.05"
    yield from judged(name, original, copy, feeds[_GIVEN:], threads, (0.05, None, None))


def wav2vec2(copy: Path, threads: int) -> Iterator[Figure]:
    recordings, original = list(map(speech_path, manual_sentences()[:12])), folder_path("wav2vec2")
    result = ex.quantize(original, feeds=recordings[:8], max_error=0.05)
    result.save(copy)
    pipelines = [ex.load_pipeline(folder, threads=threads) for folder in (copy, original)]
    runs = [lambda p=p: [ex.transcribe(p, x).text for x in recordings[8:]] for p in pipelines]
    same = sum(a == b for a, b in zip(runs[0](), runs[1](), strict=True))
    name, times = "wav2vec2, int8 within 0.05", race(*runs, rounds=1)
    yield Figure(f"{name}: same transcripts", same, "all", len(recordings[8:]), None, "")
    yield Figure(f"{name}: size", result.size, "the original", result.size_before, None, "B")
    yield Figure(f"{name}: time", times[0], "the original", times[1])


def perplexity(folder: Path, texts: Sequence[str]) -> float:
    pipeline, losses = ex.load_pipeline(folder), []
    session = ex.Session(folder / "model.onnx")
    empty = {p.name: np.zeros((1, 3, 0, 64), "f") for p in session.inputs if "past" in p.name}
    assert pipeline.codec is not None
    for ids in (np.array([pipeline.codec.encode(text)]) for text in texts):
        feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), **empty}
        scores = log_softmax(session.run(feeds, ["logits"])["logits"][0, :-1], -1)
        losses += list(-scores[np.arange(len(scores)), ids[0, 1:]])
    return float(np.exp(np.mean(losses)))


def decoder(copy: Path, threads: int) -> Iterator[Figure]:
    """Plain rounding is onnxruntime-genai's, in blocks of 32."""
    words = " ".join(topics.values()).split()
    texts = [" ".join(words[at : at + 90]) for at in range(0, 2 * _GIVEN * 1000, 1000)]
    original, plain = folder_path("smol-fp32"), folder_path("smol-int4")
    ex.quantize(original, "int4", feeds=texts[:_GIVEN], max_error=0.2).save(copy)
    ours, theirs, exact = (perplexity(f, texts[_GIVEN:]) for f in (copy, plain, original))
    sizes = [(f / "model.onnx.data").stat().st_size / 2**20 for f in (copy, plain)]
    name = "SmolLM2-135M, int4 within 0.2"
    yield Figure(f"{name}: perplexity", ours, "plain rounding", theirs, None, "")
    yield Figure(f"{name}: perplexity", ours, "float32", exact, None, "")
    yield Figure(f"{name}: size", sizes[0], "plain rounding", sizes[1], None, "MiB")


def text_encoders(stem: Path, threads: int) -> Iterator[Figure]:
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
    copy = stem.with_suffix(".onnx")
    for label, original, feeds, to, targets in cases:
        name, start = f"{label}, {to} within {targets[0]}", time.perf_counter()
        result = ex.quantize(original, to, feeds=feeds[:_GIVEN], max_error=targets[0])
        yield Figure(f"{name}: the search", time.perf_counter() - start, "our budget", 120, 1)
        result.save(copy)
        is_half = to == "float16"
        yield from judged(
            name, original, copy, feeds[_GIVEN:], threads, targets, in_half_precision=is_half
        )
    added = in_fresh_process(memory_of_search, minilm, words[:_GIVEN]) / 2**20
    yield Figure(
        "MiniLM: the search's memory", added, "its weights", minilm.stat().st_size / 2**20, 3, "MiB"
    )
    for peer, model in by_peers(minilm, words[:_GIVEN]):
        onnx.save(model, copy)
        yield from judged(f"MiniLM by {peer}", minilm, copy, words[_GIVEN:], threads)
