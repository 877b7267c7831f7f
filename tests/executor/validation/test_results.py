"""The command, and what it prints and writes."""

import json
import os
import re
import shutil
import subprocess

import numpy as np
import onnx
import pytest

import executor as ex
from executor.cli import main
from tests.support.graphs import blamed, branching, perceptron
from tests.support.nodes import run_onnxruntime

FAULTY = ["-b", "faulty", "--option", "op=Tanh", "--option", "fault=scale"]
HOSTILE = '</script><img src=x onerror="document.title=1">\x1b[2J[bold]\n'


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    proto = perceptron()
    proto.graph.node[2].name = HOSTILE
    onnx.save(proto, "model.onnx")
    return "model.onnx"


def test_the_verdict_names_versions_inputs_and_seed(model, capsys):
    assert main(["compare", model, "--size", "batch=5", "--range", "x=1:2", "--seed", "4"]) == 0
    printed = capsys.readouterr().out
    assert re.search(
        r"^OK.*onnxruntime \d.*CPUExecutionProvider.*\[5,8\] from 1.*seed 4", printed, re.S
    )


def test_a_report_is_true_only_without_faults(model):
    assert ex.compare(model, backends=[])
    assert not ex.compare(model, backends=["faulty"], options={"op": "Tanh", "fault": "scale"})


def test_names_stay_text_in_the_terminal(model, capsys):
    assert main(["compare", model, *FAULTY]) == 1
    printed = capsys.readouterr().out
    assert "\x1b" not in printed
    assert r"\x1b[2J[bold]\n (Tanh)" in printed


def test_json_is_strict_and_versioned(model, capsys):
    assert main(["compare", model, "--json", *FAULTY[:-1], "fault=nan"]) == 1
    document = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
    assert (document["version"], document["ok"]) == (1, False)
    assert [(f["node"], f["cause"]) for f in document["faults"]] == [(HOSTILE, "kernel")]


@pytest.mark.parametrize(
    "arguments", [["-b", "nowhere"], ["--size", "batch=many"], ["-i", "z=1"], ["missing.onnx"]]
)
def test_bad_input_is_status_2(model, arguments, capsys):
    assert main(["compare", model, *arguments]) == 2
    assert capsys.readouterr().err.startswith("Error: ")


def test_backends_says_what_works_and_why_the_rest_does_not(capsys):
    assert main(["backends", "--json"]) == 0
    statuses = {entry["name"]: entry for entry in json.loads(capsys.readouterr().out)["backends"]}
    assert statuses["cpu"]["usable"]
    assert statuses["cuda"]["usable"] or "CUDA is not usable" in statuses["cuda"]["problem"]


@pytest.mark.parametrize("jobs", ["1", "2"])
def test_a_folder_of_samples_gives_one_report_despite_a_bad_one(model, tmp_path, jobs, capsys):
    (tmp_path / "samples").mkdir()
    for name, width in (("a", 8), ("b", 7), ("c", 8)):
        np.savez(f"samples/{name}.npz", x=np.ones((2, width)))
    assert main(["compare", model, "-i", "samples", "--jobs", jobs, "--json", *FAULTY]) == 2
    printed = capsys.readouterr()
    document = json.loads(printed.out)
    assert [sample["name"] for sample in document["samples"]] == ["a.npz", "c.npz"]
    assert len(document["faults"]) == 1
    assert "b.npz: Input 'x' must be" in printed.err


def test_several_files_are_several_samples(model, capsys):
    for name in "ab":
        np.savez(name, x=np.ones((2, 8)))
    assert main(["compare", model, "-i", "a.npz", "-i", "b.npz"]) == 0
    assert "2 samples" in capsys.readouterr().out


def test_hidden_files_are_no_samples(model, tmp_path):
    (folder := tmp_path / "samples").mkdir()
    np.savez(folder / "a.npz", x=np.ones((2, 8)))
    (folder / "._a.npz").write_bytes(b"\0\5\26\7")
    assert [s.name for s in ex.compare(model, feeds=folder, backends=[]).samples] == ["a.npz"]


def read_repro(folder):
    model = onnx.load(folder / "model.onnx")
    onnx.checker.check_model(model, full_check=True)
    inputs, outputs = (
        [onnx.load_tensor(path) for path in sorted(folder.glob(f"test_data_set_0/{stem}_*.pb"))]
        for stem in ("input", "output")
    )
    feeds = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in inputs}
    return model, feeds, list(map(onnx.numpy_helper.to_array, outputs))


@pytest.mark.parametrize(("after", "operators"), [(None, ["Cos"]), ("Cos", ["Cos", "Add"])])
def test_the_repro_is_the_smallest_model_and_still_fails(
    compare_faulty, tmp_path, after, operators
):
    report = compare_faulty(branching(), operators[-1], after=after)
    report.write_repro(folder := tmp_path / "repro")
    model, feeds, (expected,) = read_repro(folder)
    assert [node.op_type for node in model.graph.node] == operators
    np.testing.assert_allclose(run_onnxruntime(model, feeds)[0], expected, atol=1e-6)
    assert blamed(compare_faulty(folder, operators[-1], after=after)) == blamed(report)


def test_the_repro_of_a_second_model_expects_the_first_models_value(model, tmp_path):
    other = perceptron()
    other.graph.node[2].op_type = "Softsign"
    onnx.save(other, "other.onnx")
    assert main(["compare", model, "other.onnx", "--repro", "repro"]) == 1
    repro, feeds, (expected,) = read_repro(tmp_path / "repro")
    assert [node.op_type for node in repro.graph.node] == ["Softsign"]
    np.testing.assert_allclose(np.tanh(feeds["b"]), expected, atol=1e-6)
    assert main(["compare", model, "other.onnx", "--repro", "repro"]) == 2


def test_the_page_is_self_contained_and_escaped(model, tmp_path):
    assert main(["compare", model, "--html", "report.html", *FAULTY]) == 1
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "&lt;/script&gt;&lt;img" in page
    assert not re.search(r"<img|<link|https?:|\x1b", page)


# Runs in a page around the report, whose own policy lets no other script in.
DRIVER = """<iframe src="report.html" width="1200" height="900"></iframe><pre></pre><script>
onload = () => {
  const page = frames[0].document, all = (selector) => [...page.querySelectorAll(selector)];
  const shown = () => all("#nodes tbody tr")
    .filter((r) => r.offsetHeight).map((r) => r.cells[2].textContent);
  const found = {images: all("img").length, points: all("circle").length,
    node: all("summary code")[0].textContent};
  all("#nodes th")[5].click();
  found.worst = shown()[0];
  all("#nodes th")[5].click();
  found.last = shown().at(-1);
  Object.assign(all("#filter")[0], {value: "matmul"}).dispatchEvent(new Event("input"));
  found.filtered = shown();
  document.querySelector("pre").textContent = encodeURIComponent(JSON.stringify(found));
};</script>"""


@pytest.mark.peers
def test_the_page_works_in_chromium(model, tmp_path):
    from urllib.parse import unquote

    ex.compare(model, backends=["faulty"], options={"op": "Tanh", "fault": "scale"}).write_html(
        "report.html"
    )
    (tmp_path / "driver.html").write_text(DRIVER)
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--allow-file-access-from-files",
        "--dump-dom",
    ]
    flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    browser = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert browser, "Install Chromium, or name it in the variable CHROMIUM."
    command = [
        browser,
        *flags,
        f"--user-data-dir={tmp_path / 'profile'}",
        (tmp_path / "driver.html").as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    assert json.loads(unquote(re.search("<pre>(.*?)</pre>", dom)[1])) == {
        "images": 0,
        "points": 7,
        "node": HOSTILE.replace("\x1b", r"\x1b").replace("\n", r"\n"),
        "worst": "Tanh",
        "last": "Tanh",
        "filtered": ["MatMul"] * 3,
    }
