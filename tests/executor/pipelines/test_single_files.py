import json

import numpy as np
import onnx
import pytest
import tokenizers

import executor as ex
import interchange as ix
from executor.cli import main
from executor.decoding.sampling import Sampler
from executor.pipelines.text import TextStream, find_codec
from models.characters import ALPHABET, accuracy, is_grammatical
from tests.support.nodes import run_onnxruntime
from tests.support.sequences import parsed

PROBABILITIES = np.array([0.1, 0.4, 0.05, 0.3, 0.15])
CHARACTERS = ix.example_path("characters")


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p", "weights"),
    [
        (0, None, None, [0, 1, 0, 0, 0]),
        (1, None, None, PROBABILITIES),
        (0.5, None, None, PROBABILITIES**2),
        (1, 2, None, [0, 4, 0, 3, 0]),
        (1, 99, 0.8, [0, 8, 0, 6, 3]),
        (1, 3, 0.8, [0, 4, 0, 3, 0]),
        (1, None, 0.01, [0, 1, 0, 0, 0]),
    ],
)
def test_draws_follow_the_distribution(temperature, top_k, top_p, weights):
    sampler = Sampler(temperature, top_k, top_p, np.random.default_rng(0))
    counts = np.bincount([sampler(np.log(PROBABILITIES) + 900) for _ in range(3000)], minlength=5)
    assert ((counts > 0) == (np.array(weights) > 0)).all()
    np.testing.assert_allclose(counts / 3000, weights / np.sum(weights), atol=0.03)


def test_a_decoder_that_cannot_be_streamed_reads_whole_prefixes():
    model = parsed(
        """(int64[t, 1] ids) => (float[7] logits) <int64[3] axes = {0, 1, 2}> {
        x = Gather(E, ids)
        states = GRU <hidden_size = 7> (x, W, R)
        logits = ReduceMean <keepdims = 0> (states, axes)
    }""",
        E=(7, 3),
        W=(1, 21, 3),
        R=(1, 21, 7),
    )
    tokens = [1, 5]
    for _ in range(6):
        tokens.append(run_onnxruntime(model, {"ids": np.array(tokens)[:, None]})[0].argmax())
    assert ex.generate(ex.Session(model), tokens[:2], max_tokens=6) == tokens[2:]


def cached_decoder():
    """The next token is the sum of each unmasked token times its position, plus 1, modulo 11."""
    ids, positions = (ix.input(name, "int64", ["b", "t"]) for name in ("input_ids", "position_ids"))
    mask = ix.input("attention_mask", "int64", ["b", "total"])
    past = ix.input("past_key_values.0.key", "int64", ["b", "past"])
    present = ix.cat([past, ids * positions], 1)
    following = ((present * mask).sum(1, keepdim=True) + 1) % 11
    logits = ix.constant(np.eye(11, dtype=np.float32))[following]
    return ix.build({"logits": logits, "present.0.key": present})


def continuation(tokens, count):
    for _ in range(count):
        tokens = [*tokens, int(np.dot(tokens, range(len(tokens))) + 1) % 11]
    return tokens[-count:]


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_positions_masks_and_the_cache_advance(backend):
    session, expected = ex.Session(cached_decoder(), backend), continuation([3, 1, 4], 8)
    assert ex.generate(session, [3, 1, 4], max_tokens=8) == expected
    assert (
        ex.generate(session, [3, 1, 4], stop=expected[2]) == expected[: expected.index(expected[2])]
    )


@pytest.mark.parametrize("direction", ["forward", "reverse"])
def test_a_decoder_that_hides_its_state(direction):
    model = parsed(
        f"""(int64[time, batch] tokens) => (float[time, 1, batch, 9] logits) {{
        x = Gather(E, tokens)
        logits = GRU <hidden_size = 9, direction = "{direction}"> (x, W, R)
    }}""",
        E=(9, 3),
        W=(1, 27, 3),
        R=(1, 27, 9),
    )
    tokens = [1, 2]
    for _ in range(10):
        tokens.append(int(run_onnxruntime(model, {"tokens": np.c_[tokens]})[0][-1].argmax()))
    assert ex.generate(ex.Session(model), [1, 2], max_tokens=10) == tokens[2:]


def test_the_character_model_has_learnt_its_grammar():
    assert accuracy(CHARACTERS) > 0.9
    session = ex.Session(CHARACTERS)
    rest = ex.generate(session, "the shy wren dyes a gold quilt", stop="\n")
    assert rest == ", and the wren keeps the quilt."
    draws = [ex.generate(session, "the ", top_k=len(ALPHABET), seed=seed) for seed in (1, 1, 2)]
    assert draws[0] == draws[1] != draws[2]


def byte_tokenizer():
    """A tokenizer.json in which each byte is a token, counted from "A"."""
    printable = {*range(33, 127), *range(161, 173), *range(174, 256)}
    stand_ins = iter(range(256, 512))
    vocabulary = {chr(n if n in printable else next(stand_ins)): (n - 65) % 256 for n in range(256)}
    pieces = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    model = {"type": "BPE", "vocab": vocabulary, "merges": []}
    return json.dumps(
        {"version": "1.0", "model": model, "pre_tokenizer": pieces, "decoder": pieces}
    )


@pytest.mark.parametrize(
    ("stops", "expected"), [([], "é 語 no now"), (["now", "語語"], "é 語 no ")]
)
def test_text_is_released_in_whole_characters_and_before_a_stop(stops, expected):
    codec = find_codec(None, tokenizers.Tokenizer.from_str(byte_tokenizer()))
    transcript = TextStream(codec, codec.encode("語語語"), stops)
    pieces = [transcript.add(token) for token in codec.encode("é 語 no now")]
    assert "".join(pieces) + transcript.finish() == expected


def fallback_tokenizer():
    """As Llama's: a few pieces, a token for each byte of anything else, and one space stripped."""
    pieces = [*(f"<0x{byte:02X}>" for byte in range(256)), "▁", "a", "b", "▁a"]
    model = {"type": "BPE", "vocab": {piece: n for n, piece in enumerate(pieces)}}
    decoders = [
        {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
        {"type": "Strip", "content": " ", "start": 1, "stop": 0},
    ]
    parts = {
        "version": "1.0",
        "model": model | {"merges": ["▁ a"], "byte_fallback": True},
        "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
        "decoder": {"type": "Sequence", "decoders": decoders},
    }
    return json.dumps(parts)


def streamed(codec, prompt, tokens):
    transcript = TextStream(codec, prompt, [])
    return "".join(map(transcript.add, tokens)) + transcript.finish()


@pytest.mark.parametrize("source", [byte_tokenizer, fallback_tokenizer])
def test_streamed_text_is_that_of_all_tokens_at_once(source):
    codec = find_codec(None, tokenizers.Tokenizer.from_str(source()))
    rng = np.random.default_rng(0)
    for _ in range(200):
        prompt, text = ("".join(rng.choice([*"ab  é語語😀\n\ufffd"], size)) for size in (5, 12))
        assert streamed(codec, codec.encode(f"b{prompt}"), codec.encode(text)) == text
    prompt, cut = codec.encode("語語語"), codec.encode(" a語語 😀")[:-2]
    assert f"語語語{streamed(codec, prompt, cut)}" == codec.decode(prompt + cut)


def test_a_bad_byte_does_not_spoil_the_characters_before_it():
    codec = find_codec(None, tokenizers.Tokenizer.from_str(fallback_tokenizer()))
    cut = codec.encode("語語語語")[:-1]
    assert streamed(codec, codec.encode("a"), cut) == "語語語\ufffd\ufffd"
    assert streamed(codec, [], cut + codec.encode(" a é")) == "語語語\ufffd\ufffd a é"


def test_the_command_needs_no_prompt_for_the_character_model(capsys):
    assert main(["generate", "example:characters", "-n", "90"]) == 0
    assert is_grammatical(capsys.readouterr().out.splitlines()[0])


def test_the_command_finds_the_tokenizer_and_its_end_token(tmp_path, capsys):
    model = str(tmp_path / "model.onnx")
    (tmp_path / "tokenizer.json").write_text(byte_tokenizer())
    onnx.save(ix.to_proto(cached_decoder()), model)
    expected = continuation([byte - 65 for byte in b"hi"], 3)
    (tmp_path / "config.json").write_text(json.dumps({"eos_token_id": expected[1]}))
    assert main(["generate", model, "hi"]) == 0
    assert capsys.readouterr().out == f"hi{chr(65 + expected[0])}\n"
    assert main(["generate", model, "--tokens", "3,1,4", "-n", "4", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["tokens"] == continuation([3, 1, 4], 4)


@pytest.mark.parametrize(
    ("model", "prompt", "settings", "message"),
    [
        (CHARACTERS, "The", {}, "no character 'T'"),
        (CHARACTERS, [], {}, "prompt is empty"),
        (CHARACTERS, [0.5], {}, "integers"),
        (CHARACTERS, [99], {}, "tokenizer is its own"),
        (CHARACTERS, "a", {"top_p": 2}, "top_p"),
        (CHARACTERS, "a", {"temperature": -1}, "temperature"),
        (CHARACTERS, "a", {"tokenizer": __file__}, "not a valid tokenizer.json"),
        (ix.example_path("tagger"), "a", {}, "needs a tokenizer"),
        (ix.example_path("tagger"), [1], {}, "one integer input"),
    ],
)
def test_bad_input(model, prompt, settings, message):
    with pytest.raises(ix.Error, match=message):
        ex.generate(ex.Session(model), prompt, **settings)
