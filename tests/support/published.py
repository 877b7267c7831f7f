"""Published models for the peers suite and the benchmarks, each with valid feeds.

They are downloaded on first use into `$ONNXLOOM_MODEL_CACHE` (default `~/.cache/onnxloom-models`)
and the Hugging Face cache.
"""

import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import onnx

from tests.support import exported
from tests.support.light import light_model

CACHE = Path(os.environ.get("ONNXLOOM_MODEL_CACHE", Path.home() / ".cache" / "onnxloom-models"))

_HUB_FILES = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm_quantized": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "kokoro": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
}
SILERO_MODELS = ("silero_vad", "silero_vad_16k_op15", "silero_vad_16k_sequence")
# These come with the onnx package, so they need no download.
LIGHT_MODELS = (
    "bvlc_alexnet",
    "densenet121",
    "inception_v1",
    "inception_v2",
    "resnet50",
    "shufflenet",
    "squeezenet",
    "vgg19",
    "zfnet512",
)
EXPORTED_MODELS = tuple(exported.REPOSITORIES)
ALL_MODELS = (*SILERO_MODELS, *_HUB_FILES, *LIGHT_MODELS, *EXPORTED_MODELS)


def model_path(name):
    """The file of one of `ALL_MODELS`.

    It is exactly as its makers ship it, except that a light model gets random weights and a
    PyTorch model is exported.
    """
    if name in LIGHT_MODELS:
        return cached_file(f"{name}.onnx", lambda path: onnx.save(light_model(name), path))
    if name in EXPORTED_MODELS:
        return cached_file(f"{name}.onnx", lambda path: exported.export(name, path))
    if name in SILERO_MODELS:
        return silero_file(f"{name}.onnx")
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(*_HUB_FILES[name])
    return Path(cached if isinstance(cached, str) else hf_hub_download(*_HUB_FILES[name]))


def model_feeds(name, **sizes):
    """Valid feeds for one of `ALL_MODELS`. The keywords are those of its own function below."""
    if name in LIGHT_MODELS:
        on_gpu = name in ("resnet50", "shufflenet", "zfnet512")
        return image_feeds("gpu_0/data_0" if on_gpu else "data_0", **sizes)
    return {
        "silero_vad": silero_feeds,
        "silero_vad_16k_op15": silero_feeds,
        "silero_vad_16k_sequence": silero_sequence_feeds,
        "minilm": minilm_feeds,
        "minilm_quantized": minilm_feeds,
        "piper": piper_feeds,
        "kokoro": kokoro_feeds,
        "microsoft_resnet50": image_feeds,
        "distilgpt2": distilgpt2_feeds,
        "whisper_tiny": whisper_feeds,
    }[name](**sizes)


def cached_file(name, write):
    """A file of the cache, made by `write(path)` if it is not there. Safe across processes."""
    path = CACHE / name
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            write(Path(folder) / name)
            if not path.is_dir():  # Another process may have been faster.
                (Path(folder) / name).replace(path)
    return path


def silero_file(name):
    """A file from the data folder of the silero-vad wheel."""

    def extract(path):
        download = ["pip", "download", "--quiet", "--no-deps", "--dest", path.parent]
        subprocess.run([sys.executable, "-m", *download, "silero-vad==6.3"], check=True)
        with zipfile.ZipFile(next(path.parent.glob("*.whl"))) as wheel:
            path.write_bytes(wheel.read(f"silero_vad/data/{name}"))

    return cached_file(name, extract)


def silero_feeds(batch=2, rate=16000, seed=0):
    rng = np.random.default_rng(seed)
    return {
        "input": rng.uniform(-0.5, 0.5, (batch, 576 * rate // 16000)).astype(np.float32),
        "state": rng.normal(0, 0.3, (2, batch, 128)).astype(np.float32),
        "sr": np.array(rate),
    }


def silero_sequence_feeds(frames=8, seed=0):
    rng = np.random.default_rng(seed)
    h, c = rng.normal(0, 0.3, (2, 1, 1, 128)).astype(np.float32)
    return {"input": rng.uniform(-0.5, 0.5, (frames, 576)).astype(np.float32), "h": h, "c": c}


def minilm_feeds(batch=2, tokens=16, seed=0):
    rng = np.random.default_rng(seed)
    mask = np.ones((batch, tokens), np.int64)
    mask[1:, tokens * 3 // 4 :] = 0
    return {
        "input_ids": rng.integers(0, 30522, (batch, tokens)),
        "attention_mask": mask,
        "token_type_ids": rng.integers(0, 2, (batch, tokens)),
    }


def piper_feeds(phonemes=12, seed=0):
    """Both noise scales are 0, which makes the model deterministic."""
    return {
        "input": np.random.default_rng(seed).integers(1, 130, (1, phonemes)),
        "input_lengths": np.array([phonemes]),
        "scales": np.array([0, 1, 0], np.float32),
    }


def kokoro_feeds(tokens=6, seed=0):
    rng = np.random.default_rng(seed)
    return {
        "input_ids": np.array([[0, *rng.integers(1, 178, tokens - 2), 0]]),
        "style": rng.normal(0, 0.1, (1, 256)).astype(np.float32),
        "speed": np.ones(1, np.float32),
    }


def image_feeds(name="pixel_values", batch=1, seed=0):
    """The light models take only a batch of 1."""
    return {name: np.random.default_rng(seed).standard_normal((batch, 3, 224, 224), np.float32)}


def distilgpt2_feeds(batch=2, tokens=5, past=3, seed=0):
    rng = np.random.default_rng(seed)
    cache = rng.normal(0, 0.5, (len(exported.GPT2_CACHE), batch, 12, past, 64)).astype(np.float32)
    return {
        "input_ids": rng.integers(0, 50257, (batch, tokens)),
        "attention_mask": np.ones((batch, past + tokens), np.int64),
        "position_ids": np.tile(np.arange(past, past + tokens), (batch, 1)),
    } | {f"past_key_values.{key}": x for key, x in zip(exported.GPT2_CACHE, cache, strict=True)}


def whisper_feeds(tokens=4, seed=0):
    rng = np.random.default_rng(seed)
    return {
        "input_features": rng.normal(0, 0.5, (1, 80, 3000)).astype(np.float32),
        "decoder_input_ids": np.array([[50258, *rng.integers(0, 50257, tokens - 1)]]),
    }


def vocoder_path():
    """The part of Piper that turns 192 features a frame into a waveform."""
    import interchange as ix

    def cut(path):
        ix.save(ix.extract(model_path("piper"), "/Mul_7_output_0", "output"), path)

    return cached_file("piper_vocoder.onnx", cut)
