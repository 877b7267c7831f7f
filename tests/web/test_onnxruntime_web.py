"""Gradient and training files run in the browser's runtime, here under Node."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import executor as ex
import interchange as ix
from tests.support.gradients import assert_close

pytestmark = pytest.mark.peers

RNG = np.random.default_rng(0)
FEEDS = {"x": RNG.normal(size=(3, 6, 8)).astype(np.float32), "lengths": np.int32([6, 2, 4])}


@pytest.fixture(scope="module")
def assert_runs_on_the_web(tmp_path_factory):
    folder = tmp_path_factory.mktemp("web")
    install = ["install", "--silent", "--no-audit", "--ignore-scripts", "onnxruntime-web@1"]
    subprocess.run([shutil.which("npm"), *install, "--prefix", folder], check=True)

    def check(model, feeds):
        ix.save(model, folder / "model.onnx")
        tensors = {
            name: {"type": x.dtype.name, "dims": x.shape, "data": x.ravel().tolist()}
            for name, x in feeds.items()
        }
        printed = subprocess.check_output(
            ["node", Path(__file__).with_name("run.cjs"), folder / "model.onnx"],
            input=json.dumps(tensors),
            env=os.environ | {"NODE_PATH": str(folder / "node_modules")},
            text=True,
        )
        results = json.loads(printed)
        for name, exact in ex.Session(model, "reference", precision="float64").run(feeds).items():
            actual = np.float32(results[name]["data"]).reshape(results[name]["dims"])
            assert_close(actual, exact, name)

    return check


def test_the_gradient_of_a_bidirectional_lstm(assert_runs_on_the_web):
    logits = ex.Session("example:tagger").run(FEEDS)["logits"]
    seed = RNG.normal(size=logits.shape).astype(np.float32)
    assert_runs_on_the_web(ix.grad("example:tagger"), FEEDS | {"logits_grad": seed})


def test_a_training_step(assert_runs_on_the_web):
    step = ix.training_step("example:tagger", "cross_entropy", optimizer="momentum", lr=0.1)
    state = ix.initial_state(step, "example:tagger")
    assert_runs_on_the_web(step, FEEDS | state | {"target": RNG.integers(0, 2, (3, 6))})
