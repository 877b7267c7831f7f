"""A public function answers an argument of the wrong type with an `ix.Error`, and no other."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import pytest

import executor as ex
import interchange as ix
from interchange.arguments import check_type
from tests.support.sample_models import parse

FEEDS = {"x": np.ones((1, 2), np.float32)}
X = ix.input("x", "float32", [2])
WRONG = (None, object(), -1, "?", float("nan"), [None], {1: 2})


def scaled_sum():
    weight = ix.parameter(np.ones(2, np.float32), "w")
    return ix.build({"y": (ix.input("x", "float32", ["n", 2]) * weight).sum()})


def running_sum():
    text = "(float[1,2] x, float[1,2] s) => (float[1,2] s_next) { s_next = Add(x, s) }"
    return ex.Session(parse(f"g {text}"), "reference")


# Each gives a function, with arguments that are right.
CALLS = {
    "load": lambda: partial(ix.load, path="example:tagger"),
    "save": lambda: partial(ix.save, model=scaled_sum(), path="m.onnx"),
    "example_path": lambda: partial(ix.example_path, name="tagger"),
    "grad": lambda: partial(ix.grad, model=scaled_sum()),
    "gradients": lambda: partial(ix.gradients, y=X.sum(), xs=X),
    "jvp": lambda: partial(ix.jvp, model=scaled_sum()),
    "jacobian": lambda: partial(ix.jacobian, model=scaled_sum()),
    "hessian": lambda: partial(ix.hessian, model=scaled_sum()),
    "training_step": lambda: partial(ix.training_step, model=scaled_sum(), betas=(0.5, 0.5), eps=0),
    "with_weights": lambda: partial(ix.with_weights, model=scaled_sum(), weights={}),
    "trained_weights": lambda: partial(
        ix.trained_weights, step=ix.training_step(scaled_sum()), results={"w_next": np.ones(2)}
    ),
    "Session": lambda: partial(ex.Session, model=scaled_sum()),
    "Session.run": lambda: partial(ex.Session(scaled_sum(), "reference").run, feeds=FEEDS),
    "check_gradients": lambda: partial(ex.check_gradients, model=scaled_sum(), feeds=FEEDS),
    "Stream": lambda: partial(ex.Stream, session=running_sum()),
    "run_series": lambda: partial(ex.run_series, stream=running_sum(), series=FEEDS),
    "run_batched": lambda: partial(
        ex.run_batched, session=ex.Session("example:tagger"), samples=[np.eye(8)]
    ),
    "generate": lambda: partial(
        ex.generate, session=ex.Session("example:characters"), prompt="the", max_tokens=1
    ),
    "generate_feeds": lambda: partial(ex.generate_feeds, model=scaled_sum()),
    "compare": lambda: partial(ex.compare, model=scaled_sum(), feeds=FEEDS, backends=[]),
    "train": lambda: partial(ex.train, model=scaled_sum(), data=FEEDS, optimizer="sgd"),
}


@pytest.mark.parametrize("name", CALLS)
def test_wrong_arguments(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    call = CALLS[name]()
    call()
    parameters = inspect.signature(call.func).parameters
    for key in sorted({*parameters, *call.keywords} - {"settings"}):
        for value in WRONG:
            if (key, value) == ("backends", "?"):
                continue  # The right type, and refusing the name takes a process.
            if key not in parameters or value is not parameters[key].default:
                with suppress(ix.Error):
                    call(**{key: value})


@pytest.mark.parametrize("path", ["?" * 300, "\0", ""])
@pytest.mark.parametrize(
    ("name", "key"),
    [
        *[("load", "path"), ("save", "path"), ("train", "data"), ("train", "checkpoint")],
        *[("compare", key) for key in ("model", "other", "feeds", "expected")],
    ],
)
def test_a_path_that_no_file_can_have(name, key, path):
    with pytest.raises(ix.FileError):
        CALLS[name]()(**{key: path})


def test_an_unknown_keyword_is_reported_with_the_name_of_the_function():
    with pytest.raises(TypeError, match=r"compare\(\) got an unexpected keyword argument"):
        ex.compare(scaled_sum(), backend="cpu")


def test_a_folder_without_outputs_is_not_an_expectation(tmp_path):
    with pytest.raises(ix.FileError, match="without output_0"):
        ex.compare(scaled_sum(), feeds=FEEDS, backends=[], expected=tmp_path)


@pytest.mark.parametrize(
    ("hint", "right", "wrong", "described"),
    [
        (int | None, [np.int64(3), None], [1.5, "3"], "an integer or None"),
        (float, [1, np.float32(2)], [None, "1"], "a number"),
        (bool, [np.True_, 0], ["no", None], "True or False"),
        (Sequence[int], [(), range(2), np.arange(2)], [3, "12", np.array(3)], "a list"),
        (Mapping[str, tuple[float, float]], [{"x": [0, 1]}], [{"x": [0]}, {1: (0, 1)}], "a dict"),
        (Callable[[], None], [print], ["print"], "a function"),
        (ex.Settings, [ex.Settings()], [{}], "a Settings"),
    ],
)
def test_types_are_read_generously_and_explained(hint, right, wrong, described):
    for value in right:
        check_type("it", value, hint)
    for value in wrong:
        with pytest.raises(ix.InputError, match=f"`it` must be {described}"):
            check_type("it", value, hint)
