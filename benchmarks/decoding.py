"""Exported folders, beside onnxruntime-genai and Optimum."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from tempfile import TemporaryDirectory

import numpy as np

import executor as ex
from benchmarks.harness import Figure, race
from executor.pipelines.recordings import open_recording
from tests.support.published_folders import folder_path, optimum_path, speech_path

PASSAGE = (
    "The lighthouse stands on a rock two miles from the harbour. Its keeper climbs ninety steps "
    "each evening to light the lamp, trims the wick at midnight, and writes the weather into a "
    "book. In winter the supply boat comes once a month, bringing oil, flour, letters and news. "
    "When fog lies on the water he rings a bell every thirty seconds until the morning wind clears "
    "it away. Fishermen say that they can tell his bell from any other on the coast, and that no "
    "ship has been lost on the reef since he came there forty years ago with his wife and a goat. "
)
PROMPT_TOKENS, NEW_TOKENS = 278, 128
_OPTIMUM = """
import json, sys, numpy, onnxruntime, optimum.onnxruntime as ort, torch, transformers
kind, folder, threads = sys.argv[1:]
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = int(threads)
torch.set_num_threads(int(threads))
# With the merged decoder, it miscounts the size of flan-t5's heads.
model = getattr(ort, kind).from_pretrained(folder, session_options=options, use_merged=False)
processor = transformers.AutoProcessor.from_pretrained(folder)
for line in sys.stdin:
    given, settings = json.loads(line)
    audio = {"sampling_rate": 16000} if kind.endswith("SpeechSeq2Seq") else {}
    inputs = processor(numpy.load(given) if audio else given, return_tensors="pt", **audio)
    tokens = model.generate(**inputs, **settings)[0]
    print(json.dumps(processor.decode(tokens, skip_special_tokens=True).strip()), flush=True)
"""


def measure(threads: int) -> Iterator[Figure]:
    yield from beside_genai(threads)
    yield from beside_optimum(threads)


def beside_genai(threads: int) -> Iterator[Figure]:
    import onnxruntime_genai as og

    folder = folder_path("smol-int4")
    pipeline, config = ex.load_pipeline(folder, threads=threads), og.Config(str(folder))
    options = {"session_options": {"intra_op_num_threads": threads}}
    config.overlay(json.dumps({"model": {"decoder": options}}))
    model = og.Model(config)
    assert pipeline.codec is not None
    passage = pipeline.codec.encode(PASSAGE)

    def theirs(prompt: list[int]) -> list[int]:
        parameters, length = og.GeneratorParams(model), len(prompt) + NEW_TOKENS
        parameters.set_search_options(max_length=length, min_length=length, do_sample=False)
        generator = og.Generator(model, parameters)
        generator.append_tokens(prompt)
        while not generator.is_done():
            generator.generate_next_token()
        return list(generator.get_sequence(0))[len(prompt) :]

    # The passage breaks off in its third telling, so the model goes on to quote it.
    prompt = (passage * 3)[:PROMPT_TOKENS]

    def ours(**options: str) -> list[int]:
        counts = {"max_tokens": NEW_TOKENS, "min_tokens": NEW_TOKENS}
        return ex.generate(pipeline, prompt, **counts, **options)

    assert ours() == theirs(prompt) == ours(draft="prompt")
    times = race(ours, lambda: ours(draft="prompt"), lambda: theirs(prompt), rounds=5)
    name = f"SmolLM2-135M int4, {NEW_TOKENS} tokens after {PROMPT_TOKENS}"
    yield Figure(name, times[0], "onnxruntime-genai", times[2], 1.05)
    yield Figure(f"{name}, quoting, --draft prompt", times[1], "onnxruntime-genai", times[2], 0.6)


@contextmanager
def optimum(kind: str, name: str, threads: int) -> Iterator[Callable[..., str]]:
    """Optimum in a process of its own, since it needs an older transformers."""
    command = [
        sys.executable,
        "-c",
        _OPTIMUM,
        f"ORTModelFor{kind}",
        folder_path(name),
        str(threads),
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    environment = os.environ | {"PYTHONPATH": str(optimum_path())}
    with subprocess.Popen(command, env=environment, text=True, **pipes) as process:

        def generate(given: str, **settings: object) -> str:
            print(json.dumps([given, settings]), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield generate


def beside_optimum(threads: int) -> Iterator[Figure]:
    pipeline = ex.load_pipeline(folder_path("t5"), threads=threads)
    prompt = f"Translate to German: {PASSAGE[:180]}"
    with optimum("Seq2SeqLM", "t5", threads) as theirs:
        for beams in 1, 4:
            sides = (
                partial(ex.generate, pipeline, prompt, min_tokens=48, max_tokens=48, beams=beams),
                partial(theirs, prompt, min_new_tokens=48, max_new_tokens=48, num_beams=beams),
            )
            assert sides[0]().strip() == sides[1]()
            times = race(*sides, rounds=5)
            name = f"flan-t5-small, 48 tokens, {beams} beam{'s' * (beams > 1)}"
            yield Figure(name, times[0], "Optimum", times[1], 0.8)

    pipeline = ex.load_pipeline(folder_path("whisper"), threads=threads)
    with open_recording(speech_path(), 16000) as recording:
        audio = np.tile(recording.window(0, 10**6)[0], 2)
    with TemporaryDirectory() as scratch, optimum("SpeechSeq2Seq", "whisper", threads) as theirs:
        np.save(path := f"{scratch}/audio.npy", audio)
        sides = (
            lambda: ex.transcribe(pipeline, audio, timestamps=False).text,
            lambda: theirs(path),
        )
        assert sides[0]() == sides[1]()
        times = race(*sides, rounds=5)
    yield Figure(
        f"Whisper tiny, {len(audio) / 16000:.0f} s of speech", times[0], "Optimum", times[1], 0.8
    )
