"""Streaming, decoding and batching, beside the onnxruntime loops that users write by hand."""

import tempfile
import tracemalloc
import wave
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnxruntime

import executor as ex
from benchmarks.harness import Figure, plain_session, race
from tests.support.published import model_feeds, model_path

HAND = "hand-written loop"


def measure(threads: int) -> Iterator[Figure]:
    yield silero_step(threads)
    yield decoding(threads)
    yield batching(threads)
    if threads == 1:
        yield memory()


def sessions(name: str, threads: int) -> tuple[ex.Session, onnxruntime.InferenceSession]:
    return ex.Session(model_path(name), threads=threads), plain_session(model_path(name), threads)


def silero_step(threads: int) -> Figure:
    session, plain = sessions("silero_vad", threads)
    frame, state, rate = model_feeds("silero_vad", batch=1).values()
    stream = ex.Stream(session)

    def by_hand() -> None:
        nonlocal state
        _, state = plain.run(None, {"input": frame, "state": state, "sr": rate})

    ours, theirs = race(
        lambda: stream.step({"input": frame, "sr": rate}), by_hand, rounds=61, calls=50
    )
    return Figure("Silero, one step", ours, HAND, theirs, 1.1)


def decoding(threads: int, count: int = 32) -> Figure:
    # Two copies of these weights differ in speed by more than the loops do, so both use one.
    session = ex.Session(model_path("distilgpt2"), threads=threads)
    plain = session.runtime._whole.session
    prompt = [464, 300, 4207, 373, 15646, 284]
    empty = model_feeds("distilgpt2", batch=1, past=0)
    names = [name for name in empty if name.startswith("past")]

    def by_hand() -> list[int]:
        tokens, fresh, cache = list(prompt), prompt, [empty[name] for name in names]
        for _ in range(count):
            feeds = {
                "input_ids": np.array([fresh]),
                "attention_mask": np.ones((1, len(tokens)), np.int64),
                "position_ids": np.arange(len(tokens) - len(fresh), len(tokens))[None],
            }
            logits, *cache = plain.run(None, feeds | dict(zip(names, cache, strict=True)))
            fresh = [int(logits[0, -1].argmax())]
            tokens += fresh
        return tokens[len(prompt) :]

    assert ex.generate(session, prompt, max_tokens=count) == by_hand()
    ours, theirs = race(lambda: ex.generate(session, prompt, max_tokens=count), by_hand, rounds=21)
    return Figure("DistilGPT2, one token", ours / count, HAND, theirs / count, 1.05)


def batching(threads: int) -> Figure:
    session, plain = sessions("minilm", threads)
    rng = np.random.default_rng(0)
    sentences = [rng.integers(1000, 30000, length) for length in rng.integers(8, 257, 256)]

    def by_hand() -> list[np.ndarray]:
        results = []
        for start in range(0, len(sentences), 32):
            batch = sentences[start : start + 32]
            width = max(map(len, batch))
            ids = np.stack([np.pad(ids, (0, width - len(ids))) for ids in batch])
            feeds = {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": 0 * ids}
            states = plain.run(None, feeds)[0]
            results += [rows[: len(ids)] for rows, ids in zip(states, batch, strict=True)]
        return results

    ours, theirs = race(lambda: ex.run_batched(session, sentences), by_hand, rounds=1)
    name = "MiniLM, 256 sentences of 8 to 256 tokens"
    return Figure(name, ours, "batches of 32 in the order given", theirs, round(1 / 1.5, 2))


def memory() -> Figure:
    """The peak that Python and NumPy allocate. The runtime's own does not depend on the length."""
    session = ex.Session(model_path("silero_vad_16k_sequence"), threads=1)
    minute = np.random.default_rng(0).integers(-3000, 3000, 60 * 16000, np.int16).tobytes()

    def peak(minutes: int) -> float:
        with tempfile.TemporaryDirectory() as name:
            talk = Path(name) / "talk.wav"
            with wave.open(str(talk), "wb") as file:
                file.setparams((1, 2, 16000, 0, "NONE", ""))
                for _ in range(minutes):
                    file.writeframes(minute)
            tracemalloc.start()
            ex.run_series(session, {"input": talk}, output=talk.with_suffix(".csv"))
            most = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        return most / 2**20

    peak(1)
    return Figure("Peak memory, an hour of audio", peak(60), "one minute", peak(1), 1.1, "MiB")
