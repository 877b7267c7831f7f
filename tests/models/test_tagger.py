import numpy as np
import onnx

import executor as ex
import interchange as ix
from models import tagger
from tests.support.nodes import assert_same


def test_tags_say_where_else_a_symbol_occurs():
    x, lengths, tags = tagger.make_batch(np.random.default_rng(0), 20)
    for row, length, given in zip(x.argmax(2).tolist(), lengths, tags, strict=True):
        for step in range(length):
            before, after = row[step] in row[:step], row[step] in row[step + 1 : length]
            expected = [["only", "first"], ["last", "between"]][before][after]
            assert tagger.TAGS[given[step]] == expected
        assert (given[length:] == tagger.PADDING).all()


def test_the_packaged_model_is_accurate_on_fresh_data():
    path = ix.example_path("tagger")
    onnx.checker.check_model(path, full_check=True)
    assert tagger.accuracy(path, seed=2025) > 0.99


def test_both_executors_agree_on_the_packaged_model():
    x, lengths, _ = tagger.make_batch(np.random.default_rng(0), 3, time=7)
    results = [
        ex.Session(ix.example_path("tagger"), backend).run({"x": x, "lengths": lengths})["logits"]
        for backend in ("cpu", "reference")
    ]
    assert results[0].shape == (3, 7, len(tagger.TAGS))
    assert_same(*results, atol=1e-4)


def test_the_script_learns():
    assert tagger.accuracy(tagger.tagger()) < 0.5
    assert tagger.accuracy(tagger.train(samples=6400, time=16)) > 0.9


def test_the_script_repeats_itself():
    first, second = (ix.to_proto(tagger.train(samples=64, time=4)) for _ in range(2))
    assert first == second
