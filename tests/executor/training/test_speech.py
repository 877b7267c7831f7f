"""Adapters for speech folders, from recordings and their transcripts."""

import json

import numpy as np
import pytest
from scipy.io import wavfile
from scipy.special import softmax

import executor as ex
import interchange as ix
from executor.cli import main
from tests.support.folders import TONES, WIDTH, ctc_folder, speak, text_folder, write_json


def recogniser(folder, labels):
    """The recogniser of tones behind a linear layer, whose outputs are `labels`."""
    ctc_folder(folder)
    matrix = np.eye(5, dtype="f")
    matrix[2, 3] = matrix[3, 2] = 0.9  # From a sure start, CTC would first learn to say nothing.
    order = matrix[:, [["<pad>", *TONES].index(label) for label in labels]]
    audio = ix.input("input_values", "float32", ["batch_size", "sequence_length"])
    strengths = ix.as_function(folder / "model.onnx")(audio)["logits"]
    logits = strengths / 60 @ ix.parameter(order, "lm_head.weight")
    ix.save(ix.build({"logits": logits}), folder / "model.onnx")
    write_json(folder / "vocab.json", **{label: n for n, label in enumerate(labels)})
    return folder


def whisper(folder):
    """The text folder's decoders, behind an encoder of a second's spectrogram."""
    text_folder(
        folder, "two decoders", no_timestamps_token_id=23, lang_to_id={"<|en|>": 3, "<|de|>": 4}
    )
    features = ix.input("input_features", "float32", ["batch_size", WIDTH, 100])
    ix.save(
        ix.build({"last_hidden_state": 4 * features.mT[:, 5::20]}), folder / "encoder_model.onnx"
    )
    settings = {"feature_extractor_type": "WhisperFeatureExtractor", "chunk_length": 1}
    write_json(folder / "preprocessor_config.json", feature_size=WIDTH, **settings)
    return folder


def write_data(folder, texts, **fields):
    (folder / "clips").mkdir()
    lines = [{"audio": f"clips/{said}.wav", "text": text, **fields} for said, text in texts.items()]
    for said, line in zip(texts, lines, strict=True):
        wavfile.write(folder / line["audio"], 22050, speak(said, 22050))
    (folder / "data.jsonl").write_text("\n".join(map(json.dumps, lines)))
    return str(folder / "data.jsonl")


@pytest.mark.parametrize("labels", [["<pad>", *TONES], [*TONES, "<pad>"]], ids=["first", "last"])
def test_a_ctc_folder_learns_to_swap_two_letters(labels, tmp_path):
    folder, out = recogniser(tmp_path / "base", labels), tmp_path / "tuned"
    data = write_data(tmp_path, {"AB": "ba", "BAC": "abc", "C A": "c b"})
    assert ex.transcribe(folder, speak("CAB A")).text == "CAB A"
    settings = ["--lora", "4", "--lr", "0.02", "--epochs", "20"]
    assert main(["train", str(folder), "-i", data, "-o", str(out), *settings]) == 0
    assert ex.transcribe(out, speak("CAB A")).text == "CBA B"


def test_the_ctc_loss_counts_every_alignment_with_the_folders_blank(tmp_path):
    folder, audio = recogniser(tmp_path / "base", [*TONES, "<pad>"]), speak("A")
    normal = (audio - audio.mean()) / audio.std()
    chances = softmax(
        ex.Session(folder / "model.onnx").run({"input_values": [normal]})["logits"], 2
    )
    a, blank = chances[0, :, 1], chances[0, :, 4]
    spans = ((i, j) for j in range(len(a) + 1) for i in range(j))
    right = -np.log(sum(blank[:i].prod() * a[i:j].prod() * blank[j:].prod() for i, j in spans))
    result = ex.train(folder, [{"audio": audio, "text": "A"}], lora=1)
    assert result.losses == pytest.approx([right], 1e-4)


@pytest.mark.filterwarnings("error::interchange.errors.DecodingWarning")
def test_an_encoder_decoder_learns_what_each_recording_says(tmp_path):
    folder, out = whisper(tmp_path / "base"), tmp_path / "tuned"
    texts = {"A": "c d", "CCCC": "k"}
    data = write_data(tmp_path, texts, language="de")
    settings = ["--lora", "4", "--lr", "0.05", "--epochs", "60"]
    assert main(["train", str(folder), "-i", data, "-o", str(out), *settings]) == 0
    for said, text in texts.items():
        clip = tmp_path / "clips" / f"{said}.wav"
        assert ex.transcribe(out, clip, language="de", timestamps=False).text == text


def test_a_checkpoint_knows_its_recordings(tmp_path):
    folder, checkpoint = recogniser(tmp_path / "base", ["<pad>", *TONES]), tmp_path / "run.npz"
    for epochs in 1, 2:
        records = [{"audio": speak("A"), "text": "A"}]
        ex.train(folder, records, lora=1, epochs=epochs, checkpoint=checkpoint)
    with pytest.raises(ix.InputError, match="data"):
        ex.train(folder, [{"audio": speak("B"), "text": "A"}], lora=1, checkpoint=checkpoint)


SAID = {"audio": speak("A"), "text": "a"}


@pytest.mark.parametrize(
    ("kind", "records", "settings", "message"),
    [
        ("ctc", [SAID | {"text": "a?"}], {}, "'\\?', which the model cannot write"),
        ("ctc", [SAID, {"text": "a"}], {}, 'Sample 1 has no "audio"'),
        ("ctc", [SAID | {"audio": 3}], {}, "Sample 0 is none of"),
        ("ctc", [SAID], {"loss": "ctc"}, "Leave out `loss`"),
        ("ctc", [{"text": "a"}], {}, "For speech, each sample is"),
        ("whisper", [{"prompt": "a", "completion": "b"}], {}, "For speech, each sample is"),
        ("whisper", [SAID], {}, "needs its language"),
        ("whisper", [SAID | {"audio": speak("ABCABC"), "language": "en"}], {}, "longer than 1 s"),
        ("text", [SAID], {}, "the model reads text"),
        ("text", [{"text": "a"}, SAID], {}, 'Sample 1 has "audio"'),
    ],
)
def test_samples_that_do_not_fit_the_folder_are_refused(kind, records, settings, message, tmp_path):
    makers = {"ctc": lambda path: recogniser(path, ["<pad>", *TONES]), "whisper": whisper}
    folder = makers.get(kind, text_folder)(tmp_path / "base")
    with pytest.raises(ix.InputError, match=message):
        ex.train(folder, records, lora=1, **settings)


@pytest.mark.peers
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["whisper", "wav2vec2"])
def test_the_loss_of_a_published_model_is_that_of_transformers(name):
    import torch

    from tests.executor.pipelines.test_published import original, speech
    from tests.support.published_folders import SENTENCE, folder_path

    model, processor = original("CTC" if name == "wav2vec2" else "SpeechSeq2Seq", name)
    audio, text = speech(), SENTENCE.replace(".", "")
    feeds = processor(audio, sampling_rate=16000, return_tensors="pt")
    if name == "whisper":
        processor.tokenizer.set_prefix_tokens("en", "transcribe")
        tokens = torch.tensor([processor.tokenizer(f" {text}").input_ids])
        labels = torch.where(torch.arange(tokens.size(1)) < 4, -100, tokens)
        right = model(**feeds, decoder_input_ids=tokens[:, :-1], labels=labels[:, 1:]).loss
    else:
        labels = torch.tensor([processor.tokenizer(text.upper()).input_ids])
        right = model(**feeds, labels=labels).loss / labels.numel()
    records = [{"audio": audio, "text": text, "language": "en"}]
    losses = ex.train(folder_path(name), records, lora=4, lr=1e-4, epochs=2).losses
    assert losses[0] == pytest.approx(right.item(), 2e-3)
    assert losses[1] < losses[0]
