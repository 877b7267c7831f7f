"""Tiny exported folders with random weights, and the same networks in plain NumPy."""

import json

import numpy as np
import onnx
from scipy.special import log_softmax, softmax

import interchange as ix

WORDS = ["<pad>", "</s>", "<unk>", "user", "bot", ":", *"abcdefghijklmnopqr"]
END, WIDTH = 1, 8
_RNG = np.random.default_rng(7)
_SHAPES = {"tokens": (len(WORDS), WIDTH), "places": (512, WIDTH), "head": (WIDTH, len(WORDS))}
WEIGHTS = {
    name: _RNG.normal(size=shape).astype(np.float32)
    for name, shape in (_SHAPES | dict.fromkeys("qkv", (WIDTH, WIDTH))).items()
}
TEMPLATE = (
    "{% for m in messages %}{{ 'user' if m.role == 'user' else 'bot' }} : {{ m.content }} </s> "
    "{% endfor %}{% if add_generation_prompt %}bot :{% endif %}"
)


def encode(text):
    return [WORDS.index(word) for word in text.split()]


def scores(tokens, source=None):
    """The log-probabilities of the token after `tokens`. An encoder has read `source`."""
    w = {name: x.astype(np.float64) for name, x in WEIGHTS.items()}
    x = w["tokens"][tokens] + w["places"][: len(tokens)]
    y = x[-1] + softmax(x @ w["k"] @ (x[-1] @ w["q"]) / 8) @ x @ w["v"]
    if source is not None:
        memory = np.tanh(w["tokens"][source])
        y = y + softmax(memory @ x[-1]) @ memory
    return log_softmax(np.tanh(y / 3) @ w["head"])


def greedy(tokens, count, source=None, adjust=lambda tokens, scores: scores):
    added = []
    while len(added) < count:
        token = int(adjust([*tokens, *added], scores([*tokens, *added], source)).argmax())
        if token == END:
            break
        added.append(token)
    return added


def _decoder(*, cache, encoded, gives=True):
    w = {name: ix.parameter(x, name) for name, x in WEIGHTS.items()}
    ids = ix.input("input_ids", "int64", ["batch_size", "sequence_length"])
    shape = ["batch_size", 1, "past_sequence_length", WIDTH]
    past = [ix.input(f"past_key_values.0.{n}", "float32", shape) for n in ("key", "value") if cache]
    seen = past[0].size(2) if past else 0
    places = ix.arange(seen, seen + ids.size(1))
    if encoded:
        positions, is_seen = places, True
    else:
        positions = ix.input("position_ids", "int64", ["batch_size", "sequence_length"])
        mask = ix.input("attention_mask", "int64", ["batch_size", "total_sequence_length"])
        is_seen = mask[:, None, None] > 0
    x = (ix.embedding(ids, w["tokens"]) + ix.embedding(positions, w["places"]))[:, None]
    k, v = x @ w["k"], x @ w["v"]
    k, v = (ix.cat(pair, 2) for pair in zip(past, (k, v), strict=True)) if past else (k, v)
    is_seen = (ix.arange(k.size(2)) <= places[:, None]) & is_seen
    y = x + ix.where(is_seen, x @ w["q"] @ k.transpose(2, 3) / 8, -1e9).softmax(-1) @ v
    if encoded:
        length = ["batch_size", "encoder_sequence_length"]
        memory = ix.input("encoder_hidden_states", "float32", [*length, WIDTH])[:, None]
        is_real = ix.input("encoder_attention_mask", "int64", length)[:, None, None] > 0
        y = y + ix.where(is_real, x @ memory.transpose(2, 3), -1e9).softmax(-1) @ memory
    present = {"present.0.key": k, "present.0.value": v} if gives else {}
    return ix.build({"logits": (y[:, 0] / 3).tanh() @ w["head"], **present})


def _encoder():
    shape = ["batch_size", "encoder_sequence_length"]
    states = ix.embedding(
        ix.input("input_ids", "int64", shape), ix.parameter(WEIGHTS["tokens"], "e")
    )
    is_real = ix.input("attention_mask", "int64", shape)[..., None] > 0
    return ix.build({"last_hidden_state": ix.where(is_real, states.tanh(), 9.0)})


def _merged():
    """Both decoders as the branches of an If, as Optimum writes them."""
    first, later = (ix.to_proto(_decoder(cache=c, encoded=True)) for c in (False, True))
    inputs, branches = list(later.graph.input), {}
    for name, model in ("else_branch", first), ("then_branch", later):
        branch = onnx.compose.add_prefix_graph(model.graph, name, rename_inputs=False)
        del branch.input[:]
        branches[name] = branch
    outputs = list(later.graph.output)
    node = onnx.helper.make_node("If", ["use_cache_branch"], [o.name for o in outputs], **branches)
    switch = onnx.helper.make_tensor_value_info("use_cache_branch", onnx.TensorProto.BOOL, [1])
    later.graph.CopyFrom(onnx.helper.make_graph([node], "merged", [*inputs, switch], outputs))
    return later


LAYOUTS = {
    "cache": lambda: {"model.onnx": _decoder(cache=True, encoded=False)},
    "no cache": lambda: {"model.onnx": _decoder(cache=False, encoded=False, gives=False)},
    "onnx folder": lambda: {"onnx/model_q4.onnx": _decoder(cache=True, encoded=False)},
    "two decoders": lambda: {
        "encoder_model.onnx": _encoder(),
        "decoder_model.onnx": _decoder(cache=False, encoded=True),
        "decoder_with_past_model.onnx": _decoder(cache=True, encoded=True),
    },
    "merged": lambda: {"encoder_model.onnx": _encoder(), "decoder_model_merged.onnx": _merged()},
    "encoder, no cache": lambda: {
        "encoder_model.onnx": _encoder(),
        "decoder_model.onnx": _decoder(cache=False, encoded=True, gives=False),
    },
}


def write_json(path, **document):
    path.write_text(json.dumps(document), encoding="utf-8")


def text_folder(folder, layout="cache", **generation):
    import tokenizers

    (folder / "onnx").mkdir(parents=True)
    for name, model in LAYOUTS[layout]().items():
        ix.save(model, folder / name)
    numbers = {word: number for number, word in enumerate(WORDS)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(numbers, "<unk>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(folder / "tokenizer.json"))
    write_json(folder / "tokenizer_config.json", chat_template=TEMPLATE, eos_token="</s>")
    write_json(
        folder / "config.json",
        max_position_embeddings=512,
        is_encoder_decoder=(folder / "encoder_model.onnx").exists(),
    )
    generation = {"eos_token_id": END, "decoder_start_token_id": 0, **generation}
    write_json(folder / "generation_config.json", **generation)
    return folder


TONES = {"|": 500, "A": 1000, "B": 1500, "C": 2000}
_FRAME = 320


def speak(text, rate=16000):
    """A tenth of a second of one tone for each letter, with silence between."""
    time = np.arange(rate // 10) / rate
    tones = (np.sin(2 * np.pi * TONES[letter] * time) for letter in text.replace(" ", "|"))
    return np.concatenate([np.r_[tone / 2, np.zeros(rate // 10)] for tone in tones]).astype("f")


def ctc_folder(folder):
    """A recogniser for `speak`: each label scores the strength of its tone."""
    folder.mkdir(parents=True)
    phases = 2 * np.pi * np.outer(list(TONES.values()), np.arange(_FRAME)) / 16000
    audio = ix.input("input_values", "float32", ["batch_size", "sequence_length"])[:, None]
    parts = (
        ix.conv1d(audio, np.float32(f(phases)[:, None]), stride=_FRAME) for f in (np.sin, np.cos)
    )
    strengths = sum(part.square() for part in parts).sqrt().transpose(1, 2)
    ix.save(ix.build({"logits": ix.pad(strengths, [1, 0], value=60.0)}), folder / "model.onnx")
    write_json(folder / "vocab.json", **{name: n for n, name in enumerate(["<pad>", *TONES])})
    write_json(
        folder / "preprocessor_config.json", feature_extractor_type="Wav2Vec2FeatureExtractor"
    )
    return folder
