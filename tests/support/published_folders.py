"""Published models as their usual exporters write them, made on first use in the model cache."""

import os
import subprocess
import sys
import zlib

from tests.support.published import cached_file, model_path

# Optimum needs an older transformers, so it gets a folder of its own.
_OPTIMUM = ("optimum", "optimum-onnx", "transformers<4.58", "huggingface_hub<1", "tokenizers<0.23")
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
OPTIMUM_EXPORTS = {
    "whisper": ("openai/whisper-tiny", "automatic-speech-recognition-with-past"),
    "t5": ("google/flan-t5-small", "text2text-generation-with-past"),
    "distilgpt2": ("distilbert/distilgpt2", "text-generation-with-past"),
    "wav2vec2": ("facebook/wav2vec2-base-960h", "automatic-speech-recognition"),
}
SENTENCE = "The old keeper climbed the stairs every evening. The ships passed safely in the night."


def _python(*arguments, path=None, **options):
    environment = os.environ | ({"PYTHONPATH": str(path)} if path else {})
    subprocess.run([sys.executable, *arguments], env=environment, check=True, **options)


def _installed(name, *requirements):
    install = ["-m", "pip", "install", "--quiet", "--no-deps", "--target"]
    return cached_file(name, lambda path: _python(*install, path, *requirements))


def optimum_path():
    return _installed("optimum", *_OPTIMUM)


def folder_path(name):
    """One of `OPTIMUM_EXPORTS`, or `smol-int4` or `smol-fp32` from onnxruntime-genai's builder."""

    def export(path):
        if name in OPTIMUM_EXPORTS:
            repository, task = OPTIMUM_EXPORTS[name]
            command = ["-m", "optimum.commands.optimum_cli", "export", "onnx", "-m", repository]
            _python(*command, "--task", task, path, path=optimum_path())
        else:
            command = [
                "-m",
                "onnxruntime_genai.models.builder",
                "-m",
                SMOL,
                "-o",
                path,
                "-e",
                "cpu",
            ]
            options = ["-p", name.removeprefix("smol-"), "--extra_options", "hf_token=false"]
            _python(*command, *options, cwd=path.parent)

    return cached_file(name, export)


def speech_path(sentence=SENTENCE):
    """A sentence, read by the Piper voice without its random draws."""
    from huggingface_hub import hf_hub_download

    def speak(path):
        hf_hub_download(
            "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx.json"
        )
        command = ["-m", "piper", "-m", model_path("piper"), "-f", path]
        quiet = ["--noise-scale", "0", "--noise-w-scale", "0"]
        piper = _installed("piper", "piper-tts", "pathvalidate")
        _python(*command, *quiet, path=piper, input=sentence, text=True)

    stem = "speech" if sentence == SENTENCE else f"speech-{zlib.crc32(sentence.encode()):x}"
    return cached_file(f"{stem}.wav", speak)
