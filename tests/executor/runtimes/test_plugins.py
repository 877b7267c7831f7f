"""Backends from other packages, found as they are once installed."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest

import executor as ex
import interchange as ix
from executor.cli import main
from tests.support.graphs import parse
from tests.support.processes import ROOT

MODEL = parse("g (float[2] x) => (float[2] y) { a = Abs(x) y = Neg(a) }")
FEEDS = {"x": [1, -2]}
RETURNING = """
class MyRuntime:
    def __init__(self, model, settings):
        model.graph.outputs.clear()
    def run(self, feeds, outputs):
        x = feeds["x"]
        return {}
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(source, package="my_backend"):
        (tmp_path / f"{package}.py").write_text(source, encoding="utf-8")
        (info := tmp_path / f"{package}-1.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {package}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[onnxloom.backends]\nmine = {package}:MyRuntime\n")
        monkeypatch.syspath_prepend(tmp_path)

    yield install
    sys.modules.pop("my_backend", None)


def test_the_backend_of_the_manual(install, capsys):
    manual = Path(ROOT, "docs/backends.md").read_text(encoding="utf-8")
    install(re.search(r"```python\n(# my_backend.py.*?)```", manual, re.DOTALL)[1])
    session = ex.Session(MODEL, "mine", threads=1)
    assert session.run(FEEDS, ["a"])["a"].tolist() == [1, 2]
    assert session.run(FEEDS)["y"].tolist() == [-1, -2]
    assert session.describe().runtime == "mine"
    assert main(["run", "example:tagger", "--random", "-b", "mine:1"]) == 2
    assert "takes only threads" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        ("{'y': x}", "returned one dict"),
        ("x[:1]", "returned one ndarray"),
        ("None", "returned one NoneType"),
        ("[x, x]", "returned 2 values for 'y'"),
        ("[x.tolist()]", "returned a list for the tensor 'y'"),
        ("feeds['z']", "failed to run the model: KeyError: 'z'"),
    ],
)
def test_a_broken_contract_is_put_down_to_the_plugin(install, returned, message):
    install(RETURNING.format(returned))
    with pytest.raises(ix.ExecutionError, match=f"^The backend 'mine' {message}"):
        ex.Session(MODEL, "mine").run(FEEDS)


def test_a_plugin_has_its_own_copy_and_may_return_scalars(install):
    install(RETURNING.format("[x.sum()]"))
    session = ex.Session(MODEL, "mine")
    result = session.run(FEEDS)["y"]
    assert (type(result), result, len(session.model.graph.outputs)) == (np.ndarray, -1, 1)


def test_a_plugin_may_keep_state_on_its_device(install):
    install("""
class MyRuntime:
    accelerated = True
    def __init__(self, model, settings): pass
    def to_host(self, handle): return handle[0]
    def run_bound(self, feeds, outputs, keep):
        total = feeds["x"] + feeds["h"][0]
        return [(total,) if name in keep else -total for name in outputs]
""")
    model = parse("""g (float[2] x, float[2] h) => (float[2] y, float[2] hn)
        { hn = Add(x, h) y = Neg(hn) }""")
    stream = ex.Stream(ex.Session(model, "mine"))
    assert [stream.step(FEEDS)["y"].tolist() for _ in range(2)] == [[-1, 2], [-2, 4]]
    assert stream.state["h"].tolist() == [2, -4]


def test_a_wrong_result_makes_a_backend_unusable(install):
    install(RETURNING.format("[x]"))
    statuses = {status.name: status for status in ex.list_backends()}
    assert statuses["cpu"].usable
    assert statuses["mine"].problem == "It doubles [1, 2] to [1.0, 2.0]."


def test_a_plugin_that_cannot_be_chosen_or_loaded(install):
    install("import no_such_runtime")
    with pytest.raises(ix.BackendError, match="cannot be loaded: No module named 'no_such"):
        ex.Session(MODEL, "mine")
    install("", "other")
    with pytest.raises(ix.BackendError, match="'my_backend:MyRuntime', 'other:MyRuntime'"):
        ex.Session(MODEL, "mine")
