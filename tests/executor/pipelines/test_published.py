"""Published folders, token for token against transformers."""

import shutil

import numpy as np
import pytest

import executor as ex
from executor.pipelines.recordings import open_recording
from tests.support.published_folders import OPTIMUM_EXPORTS, SMOL, folder_path, speech_path

pytestmark = [pytest.mark.peers, pytest.mark.filterwarnings("ignore")]
SETTINGS = [
    ({}, {}),
    ({"beams": 4}, {"num_beams": 4}),
    ({"beams": 3, "length_penalty": 2.0}, {"num_beams": 3, "length_penalty": 2.0}),
    ({"beams": 2, "no_repeat_ngram": 2}, {"num_beams": 2, "no_repeat_ngram_size": 2}),
    ({"repetition_penalty": 1.5}, {"repetition_penalty": 1.5}),
]
PROMPTS = [
    "Translate to German: Where is the station?",
    "A long time ago, in a village by the sea,",
]


def original(kind, name):
    import transformers

    repository = OPTIMUM_EXPORTS.get(name, [SMOL])[0]
    model = getattr(transformers, f"AutoModelFor{kind}").from_pretrained(
        repository, dtype="float32"
    )
    return model.eval(), transformers.AutoProcessor.from_pretrained(repository)


def without(name, unwanted, tmp_path):
    """The folder in another of Optimum's layouts."""
    ignore = shutil.ignore_patterns(unwanted)
    link = lambda source, target: (tmp_path / "f" / target).symlink_to(source)  # noqa: E731
    return shutil.copytree(folder_path(name), tmp_path / "f", ignore=ignore, copy_function=link)


def speech():
    with open_recording(speech_path(), 16000) as recording:
        return recording.window(0, 10**6)[0]


@pytest.mark.parametrize(
    ("name", "unwanted"),
    [("t5", "none"), ("t5", "*merged*"), ("distilgpt2", ""), ("smol-fp32", "")],
)
def test_greedy_and_beam_search_equal_transformers(name, unwanted, tmp_path):
    model, tokenizer = original("Seq2SeqLM" if name == "t5" else "CausalLM", name)
    pipeline = ex.load_pipeline(
        without(name, unwanted, tmp_path) if unwanted else folder_path(name)
    )
    prompts = [tokenizer(text).input_ids for text in PROMPTS]
    for ours, theirs in SETTINGS:
        found = ex.generate(pipeline, prompts, max_tokens=12, **ours)
        for text, prompt, tokens in zip(PROMPTS, prompts, found, strict=True):
            right = model.generate(
                **tokenizer(text, return_tensors="pt"), max_new_tokens=12, **theirs
            )
            added = right[0, 1 if name == "t5" else len(prompt) :].tolist()
            assert tokens == [token for token in added if token != tokenizer.eos_token_id], ours


def test_a_chat_equals_transformers_and_a_draft_changes_nothing():
    model, tokenizer = original("CausalLM", "smol-fp32")
    chat = ex.Chat(folder_path("smol-fp32"))
    for text, draft in ("Name a colour.", None), ("Repeat: the red fox ran home.", "prompt"):
        messages = [*chat.messages, {"role": "user", "content": text}]
        inputs = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_tensors="pt"
        )
        right = model.generate(**inputs, max_new_tokens=16)[0, inputs["input_ids"].shape[1] :]
        assert chat.say(text, max_tokens=16, draft=draft) == tokenizer.decode(right, True)


@pytest.mark.parametrize("beams", [1, 3])
def test_whisper_equals_transformers(beams):
    model, processor = original("SpeechSeq2Seq", "whisper")
    pipeline, audio = ex.load_pipeline(folder_path("whisper")), speech()
    features = processor(audio, sampling_rate=16000, return_tensors="pt").input_features
    ours = pipeline.features.run({"audio": audio[None]})["features"]
    np.testing.assert_allclose(ours, features, atol=1e-3)
    for timestamps in False, True:
        right = model.generate(features, num_beams=beams, return_timestamps=timestamps)
        found = ex.transcribe(pipeline, audio, beams=beams, timestamps=timestamps)
        assert found.text == processor.decode(right[0], skip_special_tokens=True).strip()
        assert found.language == "en"


@pytest.mark.parametrize("name", ["whisper", "wav2vec2"])
def test_long_audio_loses_no_sentence(name):
    audio = np.tile(np.r_[speech(), np.zeros(8000, "f")], 8)
    assert len(audio) > 35 * 16000
    assert ex.transcribe(folder_path(name), audio).text.lower().count("every evening") == 8


def test_wav2vec2_equals_transformers():
    model, processor = original("CTC", "wav2vec2")
    logits = model(**processor(speech(), sampling_rate=16000, return_tensors="pt")).logits
    found = ex.transcribe(folder_path("wav2vec2"), speech_path())
    assert found.text == processor.decode(logits[0].argmax(1))


def test_the_int4_folder_raises_no_alarm():
    assert ex.compare(folder_path("smol-int4")).ok
    assert ex.compare(folder_path("smol-int4") / "model.onnx").ok


def test_a_repository_is_fetched_by_its_name():
    pipeline = ex.load_pipeline("Xenova/all-MiniLM-L6-v2", variant="quantized")
    assert pipeline.folder.models["model"].name == "model_quantized.onnx"
    assert pipeline.codec.encode("the") == [101, 1996, 102]


@pytest.mark.parametrize("backend", ["openvino", "tract", "opencv"])
def test_a_merged_decoder_runs_on_backends_that_refuse_its_branches(backend):
    pipeline = ex.load_pipeline(folder_path("t5"), backend)
    prompt = "Translate to German: The house is small."
    assert "merged" in pipeline.folder.models["model"].name
    assert ex.generate(pipeline, prompt, max_tokens=6) == ex.generate(
        folder_path("t5"), prompt, max_tokens=6
    )
