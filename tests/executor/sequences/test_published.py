"""Published sequence models, judged by their makers' own loops."""

import numpy as np
import onnxruntime
import pytest
from scipy import signal

import executor as ex
import interchange as ix
from executor.cli import main
from tests.support import exported
from tests.support.nodes import assert_same
from tests.support.published import SILERO_MODELS, model_path
from tests.support.sequences import write_wav

pytestmark = pytest.mark.peers


def babble(rate):
    """A second of silence, then vowels: a gliding buzz through the resonances of a mouth."""
    time = np.arange(rate // 4) / rate
    syllables = [np.zeros(rate + 123)]
    for pitch, formants in enumerate([(730, 1090, 2440), (270, 2290, 3010), (570, 840, 2410)] * 2):
        sound = signal.sawtooth(2 * np.pi * np.cumsum(140 - 5 * pitch - 80 * time) / rate)
        for formant in formants:
            radius = np.exp(-np.pi * 90 / rate)
            sound = signal.lfilter(
                [1], [1, -2 * radius * np.cos(2 * np.pi * formant / rate), radius**2], sound
            )
        syllables.append(sound / np.abs(sound).max() * signal.windows.tukey(len(time), 0.4))
    return np.rint(np.concatenate(syllables) * 15000)


def makers_loop(levels, rate):
    """What `audio_forward` of the silero-vad package does."""
    session = onnxruntime.InferenceSession(
        model_path("silero_vad"), providers=["CPUExecutionProvider"]
    )
    window, context = 512 * rate // 16000, 64 * rate // 16000
    samples = np.pad(levels / 32768, (context, -len(levels) % window)).astype(np.float32)
    state, chances = np.zeros((2, 1, 128), np.float32), []
    for start in range(0, len(levels), window):
        frame = samples[None, start : start + context + window]
        chance, state = session.run(None, {"input": frame, "state": state, "sr": np.array(rate)})
        chances.append(chance.item())
    return np.float32(chances)


@pytest.mark.parametrize(
    ("name", "rate", "backend"),
    [
        *((name, 16000, "cpu") for name in SILERO_MODELS),
        ("silero_vad", 8000, "cpu"),
        ("silero_vad", 16000, "reference"),
        ("silero_vad_16k_op15", 16000, "openvino"),
    ],
)
def test_silero_just_works(name, rate, backend, tmp_path):
    talk, out = write_wav(tmp_path / "talk.wav", babble(rate), rate), tmp_path / "out.npz"
    assert (
        main(
            ["stream", str(model_path(name)), "-i", f"input={talk}", "-b", backend, "-o", str(out)]
        )
        == 0
    )
    expected = makers_loop(babble(rate), rate)
    assert expected[:20].max() < 0.5 < expected.max()  # silence, then speech
    assert_same(
        np.load(out)["speech_probs" if "sequence" in name else "output"], expected, atol=1e-4
    )


@pytest.mark.parametrize(
    ("name", "rate", "framing"),
    [
        ("silero_vad", 44100, {}),
        ("silero_vad", 8000, {"window": 512, "context": 64}),
        ("silero_vad_16k_op15", 8000, {}),
    ],
)
def test_silero_gets_audio_at_its_own_rate(name, rate, framing, tmp_path):
    talk = write_wav(tmp_path / "talk.wav", np.c_[babble(rate), babble(rate)], rate)
    expected = makers_loop(signal.resample_poly(babble(rate), 16000, rate), 16000)
    results = ex.run_series(ex.Session(model_path(name)), {"input": talk}, **framing)
    assert_same(results["output"], expected, atol=1e-3)


def test_silero_steps_get_their_context_and_rate():
    stream, levels = ex.Stream(ex.Session(model_path("silero_vad"))), babble(16000)[: 70 * 512]
    frames = levels.reshape(-1, 1, 512).astype(np.float32) / 32768
    chances = [stream.step({"input": frame})["output"].item() for frame in frames]
    assert_same(np.float32(chances), makers_loop(levels, 16000))
    with pytest.raises(ix.InputError, match="32 samples of context and 256"):
        stream.step({"input": np.zeros((1, 576)), "sr": 8000})


@pytest.mark.parametrize(
    ("dynamo", "backend"), [(False, "cpu"), (False, "openvino"), (True, "cpu")]
)
@pytest.mark.filterwarnings("ignore")
def test_pytorch_exports_that_hide_their_state(dynamo, backend, tmp_path):
    import torch

    class Tagger(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm = torch.nn.LSTM(3, 5, num_layers=2, batch_first=True)
            self.head = torch.nn.Linear(5, 2)

        def forward(self, x):
            return self.head(self.lstm(x)[0])

    torch.manual_seed(0)
    module, x, path = Tagger().eval(), torch.randn(1, 40, 3), tmp_path / "tagger.onnx"
    # Today's exporter fixes the length, which the stream then takes for its window.
    axes = {} if dynamo else {"dynamic_axes": {"x": {0: "b", 1: "t"}}}
    names = {"input_names": ["x"], "output_names": ["y"]}
    torch.onnx.export(module, x[:, :7], path, dynamo=dynamo, verbose=False, **names, **axes)
    results = ex.run_series(ex.Session(path, backend), {"x": x[0].numpy()}, window=7)
    assert_same(results["y"], module(x)[0].detach().numpy())


@pytest.mark.parametrize("backend", ["cpu", "openvino"])
def test_minilm_in_batches_equals_each_sentence_alone(backend):
    rng = np.random.default_rng(0)
    sentences = [rng.integers(1000, 30000, length) for length in (12, 5, 30, 9, 11)]
    results = ex.run_batched(ex.Session(model_path("minilm"), backend), sentences)
    plain = onnxruntime.InferenceSession(model_path("minilm"), providers=["CPUExecutionProvider"])
    for ids, result in zip(sentences, results, strict=True):
        ones = np.ones((1, len(ids)), np.int64)
        feeds = {"input_ids": ids[None], "attention_mask": ones, "token_type_ids": 0 * ones}
        assert_same(result["last_hidden_state"], plain.run(None, feeds)[0][0], atol=1e-4)


def test_distilgpt2_gives_the_greedy_tokens_of_transformers():
    import torch
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    path = hf_hub_download(exported.REPOSITORIES["distilgpt2"], "tokenizer.json")
    tokenizer, prompt = Tokenizer.from_file(path), "The loom was invented to"
    tokens = tokenizer.encode(prompt).ids
    peer = exported.pretrained("distilgpt2")
    whole = peer.generate(torch.tensor([tokens]), max_new_tokens=24, do_sample=False)
    expected = whole[0, len(tokens) :].tolist()
    session = ex.Session(model_path("distilgpt2"))
    assert ex.generate(session, tokens, max_tokens=24) == expected
    assert ex.generate(session, prompt, max_tokens=24, tokenizer=path) == tokenizer.decode(expected)
    for backend in ("reference", "openvino"):
        session = ex.Session(model_path("distilgpt2"), backend)
        assert ex.generate(session, tokens, max_tokens=6) == expected[:6]
