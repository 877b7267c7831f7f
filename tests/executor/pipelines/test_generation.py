"""Decoding exported folders, against the same tiny network in plain NumPy."""

import io
import json
from itertools import pairwise, product

import numpy as np
import pytest

import executor as ex
import interchange as ix
from executor.cli import main
from executor.validation.report import from_dict
from tests.support.folders import END, LAYOUTS, WORDS, encode, greedy, scores, text_folder

PROMPTS = ["a b c", "q", "d e f g h i"]


def expected(layout, text, count, **options):
    if layout in ("cache", "no cache", "onnx folder"):
        return greedy(encode(text), count, **options)
    return greedy([0], count, encode(text), **options)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {name: text_folder(tmp_path_factory.mktemp("folder"), name) for name in LAYOUTS}


@pytest.fixture(scope="module")
def pipeline(folders):
    return ex.load_pipeline(folders["cache"])


@pytest.fixture
def reads(monkeypatch):
    """How many tokens each run of a decoder is fed."""
    from executor.decoding.stage import Stage

    counts, feeds = [], Stage.feeds

    def counted(self, tokens, *arguments, **options):
        counts.append(tokens.shape[1])
        return feeds(self, tokens, *arguments, **options)

    monkeypatch.setattr(Stage, "feeds", counted)
    return counts


@pytest.mark.parametrize(
    "backend", ["cpu", "reference", pytest.param("openvino", marks=pytest.mark.peers)]
)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_decodes_alone_and_in_a_batch(folders, layout, backend):
    pipeline = ex.load_pipeline(folders[layout], backend)
    right = [expected(layout, text, 9) for text in PROMPTS]
    assert max(map(len, right)) == 9
    assert [encode(text) for text in ex.generate(pipeline, PROMPTS, max_tokens=9)] == right
    assert encode(ex.generate(pipeline, PROMPTS[0], max_tokens=9)) == right[0]


@pytest.mark.parametrize("layout", ["cache", "merged", "two decoders"])
@pytest.mark.parametrize("penalty", [0.0, 1.0, 2.0])
def test_a_beam_that_holds_everything_finds_the_best_sequence(folders, layout, penalty):
    start, source = (encode("a b"), None) if layout == "cache" else ([0], encode("a b"))
    allowed = [END, 6, 7, 8]

    def score(tokens):
        total = sum(scores([*start, *tokens[:n]], source)[token] for n, token in enumerate(tokens))
        return total / len(tokens) ** penalty

    ended = [(*t, END) for n in range(3) for t in product(allowed[1:], repeat=n)]
    best = max([*ended, *product(allowed[1:], repeat=3)], key=score)
    found = ex.generate(
        folders[layout],
        encode("a b"),
        max_tokens=3,
        beams=36,
        length_penalty=penalty,
        early_stopping="never",
        suppress_tokens=[token for token in range(len(WORDS)) if token not in allowed],
    )
    assert found == [token for token in best if token != END]


def penalised(tokens, logits):
    logits[tokens] = -np.inf
    return logits


def without_repeated_pairs(tokens, logits):
    logits[[b for a, b in pairwise(tokens) if a == tokens[-1]]] = -np.inf
    return logits


@pytest.mark.parametrize(
    ("settings", "adjust"),
    [({"no_repeat_ngram": 1}, penalised), ({"no_repeat_ngram": 2}, without_repeated_pairs)],
)
def test_blocked_runs_do_not_recur(pipeline, settings, adjust):
    right = greedy(encode("a b c"), 18, adjust=adjust)
    assert right != greedy(encode("a b c"), 18)
    assert ex.generate(pipeline, encode("a b c"), max_tokens=18, **settings) == right


def test_forced_tokens_come_first(pipeline):
    found = ex.generate(pipeline, [6], max_tokens=5, forced_tokens=[9, 9])
    assert found == [9, 9, *greedy([6, 9, 9], 3)]


def test_a_seed_repeats_the_draws_in_any_batch(pipeline):
    options = {"max_tokens": 12, "temperature": 2.0}
    alone = [ex.generate(pipeline, text, seed=1, **options) for text in PROMPTS]
    assert ex.generate(pipeline, PROMPTS, seed=1, **options) == alone
    assert ex.generate(pipeline, PROMPTS, seed=2, **options) != alone


def test_a_folder_is_followed_and_what_is_not_implemented_is_reported(tmp_path):
    folder = text_folder(tmp_path, max_new_tokens=6, no_repeat_ngram_size=1, typical_p=0.5)
    with pytest.warns(ix.DecodingWarning, match="typical_p"):
        found = ex.generate(folder, encode("a b c"))
    assert found == greedy(encode("a b c"), 6, adjust=penalised)


@pytest.mark.parametrize("draft", ["prompt", "cache", "no cache"])
def test_a_draft_leaves_the_text_as_it_is_in_fewer_steps(folders, pipeline, draft, reads):
    prompt = [6, 7, 8, *greedy([6, 7, 8], 30)]
    found = ex.generate(pipeline, prompt, max_tokens=40, draft=folders.get(draft, draft))
    assert found == greedy(prompt, 40)
    assert any(1 < count < len(prompt) for count in reads[1:])


def test_a_chat_reads_only_what_is_new(pipeline, reads):
    chat = ex.Chat(pipeline)
    first = chat.say("a b c d e f", max_tokens=4)
    assert encode(first) == greedy(encode("user : a b c d e f </s> bot :"), 4)
    history = f"user : a b c d e f </s> bot : {first} </s> user : g </s> bot :"
    del reads[:]
    assert encode(chat.say("g", max_tokens=4)) == greedy(encode(history), 4)
    assert max(reads) < 10 < len(encode(history))


def test_a_template_cannot_reach_python(tmp_path):
    (text_folder(tmp_path) / "chat_template.jinja").write_text("{{ messages.__class__.__mro__ }}")
    with pytest.raises(ix.Error, match="template"):
        ex.generate(tmp_path, "a", chat=True)


def test_a_constant_input_leaves_the_cache_on(folders, reads):
    pipeline = ex.load_pipeline(folders["cache"])
    empty = np.zeros((1, 1, 0, 8), np.float32)
    found = ex.generate(pipeline, [6, 7, 8], {"past_key_values.0.key": empty}, max_tokens=6)
    assert (found, reads[-1]) == (greedy([6, 7, 8], 6), 1)


@pytest.mark.parametrize(
    ("layout", "name"),
    [
        ("merged", "encoder_model.onnx"),
        ("two decoders", "decoder_model.onnx"),
        ("cache", "tokenizer.json"),
    ],
)
def test_a_missing_file_is_named(tmp_path, layout, name):
    (text_folder(tmp_path, layout) / name).unlink()
    with pytest.raises(ix.Error, match=name):
        ex.generate(tmp_path, "a")


def test_the_command_prints_text_and_holds_a_conversation(folders, capsys, monkeypatch):
    folder = str(folders["cache"])
    assert main(["generate", folder, "a b c", "-n", "4"]) == 0
    assert encode(capsys.readouterr().out) == [6, 7, 8, *greedy([6, 7, 8], 4)]
    monkeypatch.setattr("sys.stdin", io.StringIO("a\nb\n"))
    assert main(["generate", folder, "--chat", "-n", "2"]) == 0
    first, _ = capsys.readouterr().out.splitlines()
    assert encode(first) == greedy(encode("user : a </s> bot :"), 2)


@pytest.mark.parametrize("layout", ["cache", "two decoders", "merged"])
def test_compare_checks_each_model_on_a_filled_cache(folders, layout, capsys):
    assert main(["compare", str(folders[layout]), "--prompt", "a b c", "--json"]) == 0
    report = from_dict(json.loads(capsys.readouterr().out))
    assert {s.name.split(",")[0] for s in report.samples} == set(LAYOUTS[layout]())
    assert ",0,8]" not in report.samples[-1].inputs["past_key_values.0.key"]
    assert "steps choose as the reference does" in report.notes[-1].message
