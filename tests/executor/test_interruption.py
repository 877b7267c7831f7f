"""Real signals and failing outputs, in the middle of a training run or a stream."""

import json
import os
import signal
import subprocess
import sys

import numpy as np
import onnx
import pytest

import executor as ex
import interchange as ix
from tests.support.processes import ROOT, finish, names_in, posix_only, start_python
from tests.support.sequences import parsed, write_wav

pytestmark = posix_only

# Runs a program in which the runtime's Nth run says so, and then takes long. Like a runtime in
# native code, it gives Python no chance to handle a signal.
SLOW = """
import itertools, signal, sys, threading, time
import executor as ex
from executor.cli import main
from executor.runtimes.onnxruntime import OnnxRuntime
slow_run, seconds, program = map(sys.argv.pop, (1, 1, 1))
signal.signal(signal.SIGINT, signal.default_int_handler)
run, numbers, signals = OnnxRuntime.run, itertools.count(1), {signal.SIGINT, signal.SIGTERM}
def slow(*arguments):
    if next(numbers) == int(slow_run):
        threading.Thread(target=time.sleep, args=[600], daemon=True).start()  # It gets the signal.
        signal.pthread_sigmask(signal.SIG_BLOCK, signals)
        print("slow", file=sys.stderr, flush=True)
        time.sleep(float(seconds))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, signals)
    return run(*arguments)
OnnxRuntime.run = slow
exec(program)
"""
COMMAND = "sys.exit(main())"
X = np.random.default_rng(0).normal(size=(8, 3)).astype(np.float32)
DATA = {"x": X, "target": X[:, :1]}
LEVELS = np.random.default_rng(0).integers(-20000, 20000, 1000).astype("<i2")


def await_line(pipe, start):
    assert any(line.startswith(start) for line in pipe)


@pytest.mark.parametrize(
    ("number", "is_command"),
    [(signal.SIGINT, True), (signal.SIGTERM, True), (signal.SIGTERM, False)],
)
def test_a_signal_during_a_slow_training_step_keeps_the_checkpoint(number, is_command, tmp_path):
    model, data, checkpoint = (str(tmp_path / name) for name in ("m.onnx", "d.npz", "run.npz"))
    x = ix.input("x", "float32", ["batch", 3])
    ix.save(ix.build({"y": x @ ix.parameter(np.zeros((3, 1), np.float32), "w")}), model)
    np.savez(data, **DATA)
    call = "ex.train(sys.argv[2], sys.argv[4], 'mse', batch_size=1, checkpoint=sys.argv[6])"
    program = (600, COMMAND) if is_command else (1.5, call)
    options = ["--checkpoint", checkpoint, "--loss", "mse", "--batch-size", 1, "-o", tmp_path / "t"]
    child = start_python("-c", SLOW, 4, *program, "train", model, "--data", data, *options)
    await_line(child.stderr, "slow")
    child.send_signal(number)
    assert finish(child)[0] == 128 + number
    assert names_in(tmp_path) == ["d.npz", "m.onnx", "run.npz"]
    assert len(np.load(checkpoint)["losses"]) == 3
    resumed = ex.train(model, data, "mse", batch_size=1, checkpoint=checkpoint)
    assert resumed.losses == ex.train(model, data, "mse", batch_size=1).losses


@pytest.fixture
def stream_command(tmp_path):
    """Starts `stream` on a model whose result is the sum of all frames so far."""
    model = parsed("""(float[1, 100] x, float[1, 1] h) => (float[1, 1] y, float[1, 1] hn)
        { sum = ReduceSum(x) hn = Add(h, sum) y = Identity(hn) }""")
    onnx.save(model, tmp_path / "m.onnx")

    def start(line, slow_run=0, stdout=subprocess.PIPE):
        command = [sys.executable, "-c", SLOW, str(slow_run), "2", COMMAND, "stream", "m.onnx"]
        pipes = {"stdin": subprocess.PIPE, "stdout": stdout, "stderr": subprocess.PIPE}
        environment = os.environ | {"PYTHONPATH": str(ROOT), "PYTHONUNBUFFERED": ""}
        return subprocess.Popen([*command, *line.split()], cwd=tmp_path, env=environment, **pipes)

    return start


def send(child, samples):
    child.stdin.write(samples.tobytes())
    child.stdin.flush()


def continued(tmp_path, samples, **options):
    stream = ex.Stream(ex.Session(tmp_path / "m.onnx"))
    if (tmp_path / "state").exists():
        stream.restore(tmp_path / "state")
    steps, wave = stream.steps, write_wav(tmp_path / "rest.wav", samples)
    return steps, ex.run_series(stream, {"x": wave}, **options)["y"].tolist()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_while_a_live_stream_waits_saves_its_state(number, stream_command, tmp_path):
    whole = continued(tmp_path, LEVELS)[1]
    with stream_command("-i - --json --save-state state") as child:
        send(child, LEVELS[:350])
        first = [json.loads(child.stdout.readline())["outputs"]["y"] for _ in range(3)]
        child.send_signal(number)
        assert child.wait(60) == 128 + number
    steps, rest = continued(tmp_path, LEVELS[350:])
    assert steps == 3
    np.testing.assert_allclose(first + rest, whole, rtol=1e-6)


@pytest.mark.parametrize("rate", [16000, 12000])
def test_state_and_results_fit_after_a_signal_in_a_slow_step(rate, stream_command, tmp_path):
    whole = continued(tmp_path, LEVELS, rate=rate)[1]
    line = f"-i - --raw s16le:16000 --rate {rate} --save-state state -o out.npz"
    with stream_command(line, slow_run=4) as child:
        send(child, LEVELS[:850])
        await_line(child.stderr, b"slow")
        child.send_signal(signal.SIGINT)
        assert child.wait(60) == 130
    first = np.load(tmp_path / "out.npz")["y"].tolist()
    steps, rest = continued(tmp_path, LEVELS[850:], rate=rate)
    assert 0 < steps == len(first) < 5
    np.testing.assert_allclose(first + rest, whole, atol=1e-5)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize("output", ["", "full.csv", "full.npz", "absent/y.csv"])
def test_an_output_that_cannot_be_written_takes_the_blame(output, stream_command, tmp_path):
    write_wav(tmp_path / "a.wav", LEVELS)
    for name in ("full.csv", "full.npz"):
        (tmp_path / name).symlink_to("/dev/full")
    with (tmp_path / "full.csv").open("w") as full:
        child = stream_command(f"-i a.wav {output and '-o'} {output}", stdout=full)
    status, _, errors = finish(child)
    assert status == 2
    assert (
        errors.decode().splitlines()[-1].startswith(f"Error: Cannot write {output or 'to stand'}")
    )


def test_a_closed_pipe_ends_a_stream_quietly(stream_command, tmp_path):
    write_wav(tmp_path / "a.wav", LEVELS)
    with stream_command("-i a.wav") as child:
        child.stdout.close()
        assert (b"Error" in child.stderr.read(), child.wait(60)) == (False, 141)
