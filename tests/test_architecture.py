"""The rules of docs/architecture.md that a program can check."""

import ast
import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import onnx
import pytest

from executor.reference.lookup import find_kernel
from interchange.autodiff.registry import DISCRETE, find_rule

ROOT = Path(__file__).parent.parent
RUNTIMES = ("onnxruntime", "openvino", "torch")
RULES = ROOT / "interchange/autodiff/rules"
RULE_TESTS = ROOT / "tests/interchange/autodiff/rules"
KERNEL_TESTS = ROOT / "tests/executor/reference/kernels"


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
        ("interchange/builder", ("interchange.autodiff", "interchange.transforms")),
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


def test_operators_are_seldom_asked_for_by_name():
    """Code asks `traits` what an operator is. Lists of names drift apart."""
    found = []
    for path in (*ROOT.glob("interchange/**/*.py"), *ROOT.glob("executor/**/*.py")):
        if path.parent != ROOT / "interchange/operators":
            for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
                is_test = isinstance(node, ast.Compare | ast.Match)
                operands = ast.iter_child_nodes(node) if is_test else ()
                if any(getattr(x, "attr", getattr(x, "id", "")) == "op_type" for x in operands):
                    found.append(f"{path.relative_to(ROOT)}:{node.lineno}")
    assert 0 < len(found) <= 40, found


def file_name(function):
    return function.__module__.rpartition(".")[2]


@pytest.fixture(scope="module")
def families():
    """For each standard operator, the name of the file that holds its kernel."""
    newest = onnx.defs.onnx_opset_version()
    kernels = {s.name: find_kernel("", s.name, newest) for s in onnx.defs.get_all_schemas()}
    return {name: file_name(kernel.function) for name, kernel in kernels.items() if kernel}


def test_each_family_of_kernels_has_tests_of_its_name(families):
    for family in set(families.values()):
        assert (KERNEL_TESTS / f"test_{family}.py").exists()


def test_a_rule_is_in_the_file_named_like_that_of_its_kernel(families):
    for op_type, family in families.items():
        rule, advice = find_rule("", op_type), f"The rule of {op_type} belongs in {family}.py"
        if rule is DISCRETE:  # It has no function of its own.
            assert f'"{op_type}"' in (RULES / f"{family}.py").read_text(encoding="utf-8"), advice
        elif rule is not None:
            assert file_name(rule.function) == family, advice
            assert (RULE_TESTS / f"test_{family}.py").exists()


def test_a_gradient_is_tested_in_the_file_named_like_that_of_its_kernel(families):
    other_domains = {RULE_TESTS / "test_microsoft.py", RULE_TESTS / "test_ml.py"}
    for path in set(RULE_TESTS.glob("test_*.py")) - other_domains:
        module = import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
        assert path.stem.removeprefix("test_") in families.values()
        for case in getattr(module, "CASES", ()):
            assert path.stem == f"test_{families[case.op_type]}", case.op_type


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
