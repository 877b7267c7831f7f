"""How the real process starts and ends."""

import signal
import time

import onnx

from tests.support.processes import finish, names_in, posix_only, start_python
from tests.support.sample_models import endless_loop, identity

# The command, with a line on standard output at the moment that the model starts to run.
ANNOUNCED = """
import signal, sys
from executor.cli import main
from executor.session import Session
signal.signal(signal.SIGINT, signal.default_int_handler)
run = Session.run
Session.run = lambda *arguments: print("running", flush=True) or run(*arguments)
sys.exit(main())
"""
# The command, stuck in the middle of a write in code that knows nothing of time limits.
STUCK = """
import sys, time
from executor.cli import main
from executor.data import writing
from executor.session import Session
writing.write_npz = lambda *arguments: time.sleep(600)
sys.exit(main())
"""


def test_help_imports_nothing_heavy():
    child = start_python("-X", "importtime", "-m", "executor.cli", "--help")
    status, output, errors = finish(child)
    imported = {line.split("|")[-1].strip() for line in errors.splitlines()}
    assert (status, "inspect" in output, "typer" in imported) == (0, True, True)
    assert not imported & {"numpy", "onnx", "onnxruntime", "scipy"}


@posix_only
def test_ctrl_c_ends_a_runtime_that_never_returns(tmp_path):
    onnx.save(endless_loop(), tmp_path / "m.onnx")
    child = start_python("-c", ANNOUNCED, "run", tmp_path / "m.onnx", "-i", "x=1")
    child.stdout.readline()
    time.sleep(0.2)
    child.send_signal(signal.SIGINT)
    assert finish(child) == (130, "", "")


@posix_only
def test_a_closed_pipe_ends_quietly(tmp_path):
    onnx.save(identity("float[n]"), tmp_path / "m.onnx")
    child = start_python("-m", "executor.cli", "inspect", tmp_path / "m.onnx")
    child.stdout.close()
    with child:
        assert (child.stderr.read(), child.wait(120)) == ("", 141)


def test_a_timeout_ends_any_work_and_leaves_the_earlier_file(tmp_path):
    onnx.save(identity("float[n]"), tmp_path / "m.onnx")
    (tmp_path / "y.npz").write_text("earlier")
    arguments = ["run", tmp_path / "m.onnx", "-i", "x=1", "-o", tmp_path / "y.npz", "--timeout", 1]
    status, _, errors = finish(start_python("-c", STUCK, *arguments))
    assert (status, errors.count("\n"), "Timed out after 1 s" in errors) == (2, 1, True)
    assert names_in(tmp_path) == ["m.onnx", "y.npz"]
    assert (tmp_path / "y.npz").read_text() == "earlier"
