"""The rules of docs/architecture.md that a program can check."""

import ast
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
RUNTIMES = ("onnxruntime", "openvino", "torch")


def imported_modules(folder):
    """Every module that the source files under a folder import, even inside functions."""
    found = set()
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                found.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                found.update(f"{node.module}.{alias.name}" for alias in node.names)
    assert found
    return found


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [
        ("interchange", ("executor", "onnx.reference", *RUNTIMES)),
        ("interchange/builder", ("interchange.autodiff", "interchange.training")),
        ("interchange/files", ("interchange.builder", "interchange.autodiff")),
        ("executor", ("onnx.reference", "torch", "tests", "benchmarks")),
        ("executor/reference", (*RUNTIMES, "executor.validation", "executor.cli")),
        ("executor/runtimes", ("executor.validation", "executor.sequences", "executor.cli")),
        ("executor/validation", ("executor.cli",)),
        ("executor/sequences", ("executor.cli",)),
    ],
)
def test_imports_point_one_way(folder, forbidden):
    prefixes = tuple(f"{name}." for name in forbidden)
    assert [name for name in imported_modules(folder) if f"{name}.".startswith(prefixes)] == []


def run_python(code, **variables):
    environment = {k: v for k, v in os.environ.items() if "TELEMETRY" not in k} | variables
    command = [sys.executable, "-c", code]
    return subprocess.check_output(command, cwd=ROOT, env=environment, text=True).split()


def test_importing_the_packages_loads_nothing_heavy():
    loaded = run_python("import sys, executor, interchange; print(*sys.modules)")
    assert {"numpy", "onnx", "typer", *RUNTIMES}.isdisjoint(loaded)


def test_runtimes_and_extras_are_imported_on_use():
    loaded = run_python(
        "import sys; from executor import *; from interchange import *; print(*sys.modules)"
    )
    assert {"distributed", "matplotlib", "scipy", "soundfile", *RUNTIMES}.isdisjoint(loaded)


def test_telemetry_is_off_unless_the_user_has_chosen():
    code = (
        "import os, executor; "
        "print(os.environ['ORT_DISABLE_TELEMETRY'], os.environ['OPENVINO_TELEMETRY_OPTOUT'])"
    )
    assert run_python(code) == ["1", "1"]
    assert run_python(code, ORT_DISABLE_TELEMETRY="0") == ["0", "1"]
