"""Gradient, training and streaming files run in the browser's runtime, here under Node."""

import numpy as np
import pytest

import executor as ex
import interchange as ix
from tests.support.gradients import assert_close
from tests.support.streams import assert_streams

pytestmark = pytest.mark.peers

RNG = np.random.default_rng(0)
FEEDS = {"x": RNG.normal(size=(3, 6, 8)).astype(np.float32), "lengths": np.int32([6, 2, 4])}


def assert_runs_on_the_web(model, feeds):
    results = ex.Session(model, "wasm").run(feeds)
    for name, exact in ex.Session(model, "reference", precision="float64").run(feeds).items():
        assert_close(results[name], exact, name)


def test_the_gradient_of_a_bidirectional_lstm():
    logits = ex.Session("example:tagger").run(FEEDS)["logits"]
    seed = RNG.normal(size=logits.shape).astype(np.float32)
    assert_runs_on_the_web(ix.grad("example:tagger"), FEEDS | {"logits_grad": seed})


def test_a_training_step():
    step = ix.training_step("example:tagger", "cross_entropy", optimizer="momentum", lr=0.1)
    state = ix.initial_state(step, "example:tagger")
    assert_runs_on_the_web(step, FEEDS | state | {"target": RNG.integers(0, 2, (3, 6))})


def test_a_converted_stream():
    x, kernel = ix.input("x", "float32", [1, 2, "time"]), RNG.normal(size=(2, 2, 4)).astype("f")
    y = ix.conv_transpose1d(ix.conv1d(x, kernel, stride=2).tanh(), kernel, stride=2).cumsum(2)
    assert_streams(ix.build({"y": y}), (1, 2, None), backend="wasm")
