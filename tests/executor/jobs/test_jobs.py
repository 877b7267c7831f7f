"""Folders of samples, through the commands and through the runner itself."""

import json
import os
import pickle
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest

import interchange as ix
from executor.cli import main
from executor.jobs import Job, run_job, shipping
from executor.jobs.job import list_items
from executor.jobs.processes import in_processes
from tests.support.jobs import open_copier, open_without_threads
from tests.support.sequences import accumulator, parsed

SERIES = np.random.default_rng(0).normal(size=(4, 5, 2)).astype(np.float32)
NAMES = ("a", "b", "deep/c", "deep/d")


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("in/deep").mkdir(parents=True)
    onnx.save(accumulator(), "sum.onnx")
    onnx.save(parsed("(float[?, 2] x, float k) => (float[?, 2] y) { y = Mul(x, k) }"), "scale.onnx")
    for name, series in zip(NAMES, SERIES, strict=True):
        np.save(f"in/{name}.npy", series)

    def run(line, status=0):
        assert main(line.split()) == status
        return capsys.readouterr()

    return run


def results():
    return np.stack([np.load(f"out/{name}.npz")["y"] for name in NAMES])


@pytest.mark.parametrize("jobs", [1, 2])
def test_one_bad_sample_is_reported_and_the_rest_finish(command, jobs):
    Path("in/bad.npy").write_bytes(b"\x93NUMPY broken")
    out, err = command(f"stream sum.onnx -i x=in -o out --jobs {jobs} --timeout inf", status=2)
    assert "4 of 5 samples done, 1 failed" in out
    assert err.startswith("bad.npy: ")
    np.testing.assert_allclose(results(), 2 * SERIES.cumsum(1), rtol=1e-5)


def test_run_shares_the_other_inputs(command):
    command("run scale.onnx -i in -i k=3 -o out")
    np.testing.assert_allclose(results(), 3 * SERIES)


def test_a_second_run_does_only_what_is_missing_or_changed(command):
    command("stream sum.onnx -i in -o out")
    Path("out/a.npz").unlink()
    np.save("in/b.npy", np.ones((9, 2)))
    with Path("out/.onnxloom-job.jsonl").open("a") as journal:
        journal.write('\n{"sample": "cut sho')
    samples = json.loads(command("stream sum.onnx -i in -o out --json").out)["samples"]
    assert [sample["resumed"] for sample in samples] == [False, False, True, True]
    assert np.load("out/b.npz")["y"][-1].tolist() == [18, 18]
    assert "4 by an earlier run" in command("stream sum.onnx -i in -o out").out


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("run", "93363f7686b18b4779f2a496269c8aeb367146833e979d6da70057bc656581f6"),
        ("stream", "a08fcb818e9fcbe837cab6b7b4753ce624ec64e8d71d2b335aaddfb04aeb71c5"),
        ("compare", "3a7beefd805cb9d77de5a268f4497446eb69719f8d615200d666c6bb56316805"),
    ],
)
def test_a_job_that_release_0_1_began_resumes(command, name, key):
    Path("one").mkdir()
    Path("out").mkdir()
    np.save("one/a.npy", np.ones((1, 2), np.float32))
    Path("out/.onnxloom-job.jsonl").write_text(json.dumps({"version": 1, "job": key}))
    command(f"{name} sum.onnx -i x=one -i total=[[0,0]] -o out")
    assert len(list(Path("out").glob("a.*"))) == 1


@pytest.mark.parametrize("format", ["csv", "jsonl", "npz"])
def test_a_half_written_result_is_done_again(command, format):
    line = f"stream sum.onnx -i in -o out --format {format} --json"
    command(line)
    result = Path(f"out/b.{format}")
    whole, status = result.read_bytes(), result.stat()
    result.write_bytes(whole[: whole.index(b"\n") + 1])
    os.utime(result, ns=(status.st_atime_ns, status.st_mtime_ns))
    samples = json.loads(command(line).out)["samples"]
    assert [sample["resumed"] for sample in samples] == [True, False, True, True]
    assert result.stat().st_size == len(whole)


def test_a_job_is_known_by_its_id_and_the_settings_that_are_given(tmp_path):
    job = replace(copying_job(tmp_path, "a"), task_id="copy")
    list(run_job(job)[1])

    def moved(model, *, log, newer, threads):
        return open_copier(model, log=log, threads=threads)

    later = replace(job, task=partial(moved, newer=None, **job.task.keywords))
    assert [outcome.resumed for outcome in run_job(later)[1]] == [True]
    for other in (replace(job, task_id="move"), replace(later, task=partial(later.task, newer=0))):
        with pytest.raises(ix.FileError, match="other settings"):
            run_job(other)


def test_what_file_managers_leave_is_no_sample(command):
    Path("out").mkdir()
    for name in ("in/Thumbs.db", "in/deep/desktop.ini", "in/._a.npy", "out/.DS_Store"):
        Path(name).touch()
    assert "4 of 4 samples done" in command("stream sum.onnx -i in -o out").out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("-i in -o out -i total=[[1,1]]", "another model or other settings"),
        ("-i in -o in", "cannot go among the samples"),
        ("-i in -o .", "holds other files"),
        ("-i in", "add -o FOLDER"),
        ("-i in/a.npy --jobs 2", "need a folder"),
        ("-i in -o new --plot a.png", "--plot is for one sample"),
        ("-i y=in -o new", "no input 'y'"),
    ],
)
def test_bad_arguments(command, line, message):
    command("stream sum.onnx -i in -o out")
    assert message in command(f"stream sum.onnx {line}", status=2).err


def copying_job(folder, contents):
    (folder / "in").mkdir()
    for number, content in enumerate(contents):
        (folder / "in" / f"{number:02}.txt").write_text(content)
    onnx.save(accumulator(), folder / "sum.onnx")
    task = partial(open_copier, log=str(folder / "opened"))
    return Job(task, [folder / "sum.onnx"], folder / "in", folder / "out", ".txt")


def copies(job):
    return [path.read_text() for path in sorted(job.results.glob("*.txt"))]


def test_an_interrupted_job_resumes(tmp_path):
    job = copying_job(tmp_path, "abcd")
    _, outcomes = run_job(job)
    next(outcomes), outcomes.close()
    assert [outcome.resumed for outcome in run_job(job)[1]] == [True, False, False, False]
    assert copies(job) == list("abcd")


def test_a_sample_that_kills_its_process_costs_no_other(tmp_path):
    job = copying_job(tmp_path, ["a", "crash", "c", "d"])
    errors = {outcome.sample: outcome.error for outcome in run_job(job, processes=2)[1]}
    assert "status 9" in errors.pop("01.txt")
    assert copies(job) == list("acd")


def test_a_worker_that_cannot_open_the_model_says_why(tmp_path):
    job = replace(copying_job(tmp_path, "ab"), task=partial(open_without_threads))
    with pytest.raises(ix.BackendError, match="takes no threads"):
        list(in_processes(job, list_items(job), 1))


def test_models_stay_open_while_a_cluster_drops_and_resends_them(tmp_path):
    shipment = shipping.Shipment(copying_job(tmp_path, "a"))
    key, sent = shipment.key, pickle.dumps(shipment)

    def openings_after_a_sample():
        arguments = "a", "a.txt", ".txt", {"a.txt": b"text"}, pickle.loads(sent)
        assert shipping.attempt_shipped(*arguments)[1] == b"text"
        return len((tmp_path / "opened").read_text().split())

    assert openings_after_a_sample() == 1
    shipping.close_if_idle(key)
    assert openings_after_a_sample() == 1
    shipping.close_if_idle(key), shipping.close_if_idle(key)
    assert openings_after_a_sample() == 2


@pytest.fixture(scope="module")
def cluster():
    """A scheduler on loopback, and two worker processes, of which one test kills one."""
    from distributed import Client, LocalCluster

    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_port": 0}
    with (
        LocalCluster(n_workers=0, **settings) as local,
        Client(local, set_as_default=False) as client,
    ):
        line = [sys.executable, "-m", "distributed.cli.dask_worker", local.scheduler_address]
        line += ["--no-nanny", "--no-dashboard", "--nthreads=1", "--host=127.0.0.1"]
        line += ["--dashboard-address=127.0.0.1:0"]
        root = Path(__file__).parents[3]
        workers = [subprocess.Popen(line, cwd=root, stderr=subprocess.DEVNULL) for _ in range(2)]
        try:
            client.wait_for_workers(2, timeout=60)
            yield local.scheduler_address, {worker.pid: worker for worker in workers}
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


@pytest.mark.peers
def test_a_cluster_loses_no_result_when_a_worker_is_killed(cluster, tmp_path):
    address, workers = cluster
    contents = [f"slow {number}" for number in range(30)]
    job = copying_job(tmp_path, contents)
    served = []
    for outcome in run_job(job, cluster=address)[1]:
        assert outcome.error is None
        served.append(outcome.summary["process"])
        if len(served) == 8:
            workers[served[-1]].kill()
    assert copies(job) == contents
    assert served[-1] != served[7]
    # We open the model once to check it, and so does each worker that took part.
    assert sorted(map(int, (tmp_path / "opened").read_text().split())) == sorted(
        {os.getpid(), *served}
    )


@pytest.mark.peers
def test_the_commands_on_a_cluster(cluster, command):
    Path("in/bad.csv").write_text("no numbers")
    _, err = command(f"stream sum.onnx -i in -o out --cluster {cluster[0]}", status=2)
    assert "bad.csv: bad.csv holds no row of numbers" in err
    np.testing.assert_allclose(results(), 2 * SERIES.cumsum(1), rtol=1e-5)
    Path("in/bad.csv").unlink()
    command(f"run scale.onnx -i in -i k=3 -o scaled --cluster {cluster[0]}")
    np.testing.assert_allclose(np.load("scaled/a.npz")["y"], 3 * SERIES[0])
    assert "4 samples" in command(f"compare scale.onnx -i x=in -i k=3 --cluster {cluster[0]}").out
