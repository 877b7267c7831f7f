"""The process that a backend runs in."""

import os
import shutil
import subprocess
import sys
import tempfile

import numpy as np
import pytest

import interchange as ix
from executor.runtimes.base import Settings
from executor.validation.against_runtimes import child
from executor.validation.against_runtimes.candidate import Candidate
from executor.validation.against_runtimes.child import RuntimeFailure
from interchange.files import as_model
from tests.support.graphs import parse, with_weights


def test_a_runtime_that_hangs_is_ended():
    model = as_model(parse("g (float[1] x) => (float[1] y) { y = Sin(x) }"))
    feeds = {"x": np.float32([1])}
    with Candidate("faulty", Settings(options={"op": "Sin", "fault": "hang"})) as candidate:
        with ix.time_limit(0.2), pytest.raises(ix.LimitError):
            candidate.run(model, feeds)
        candidate.patience = 0.2
        with pytest.raises(RuntimeFailure, match="gave no answer"):
            candidate.run(model, feeds)


WATCH_THE_START = """
import sys
from executor.cli import main

def watch(event, arguments):
    if event == "subprocess.Popen" and "serve" in str(arguments[1]):
        print("started", "onnx" in sys.modules)

sys.addaudithook(watch)
main(["compare", "missing.onnx"])  # It gets as far as taking its backend.
"""


def test_the_command_starts_its_backend_once_and_before_it_imports_onnx():
    environment = {k: v for k, v in os.environ.items() if not k.startswith("KMP_")}
    command = [sys.executable, "-c", WATCH_THE_START]
    lines = subprocess.check_output(command, env=environment, text=True).splitlines()
    assert [line for line in lines if line.startswith("started")] == ["started False"]


def test_weights_that_cannot_be_deleted_while_mapped_are_not_left_behind(tmp_path, monkeypatch):
    model = with_weights(parse("g (int64[1] i) => (float[1] y) { y = Gather(w, i) }"), w=(2**18,))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with Candidate("reference", Settings()) as candidate:
        process, remove = candidate._child, shutil.rmtree
        monkeypatch.setattr(shutil, "rmtree", lambda *a, **k: process.is_alive() or remove(*a, **k))
        candidate.run(as_model(model), {"i": np.int64([0])})
        assert any(tmp_path.iterdir())
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(("status", "text"), [(3, "3"), (3221225477, "0xC0000005")])
def test_an_exit_status_is_written_as_its_system_does(status, text):
    assert child.describe_status(status) == f"exit status {text}"
