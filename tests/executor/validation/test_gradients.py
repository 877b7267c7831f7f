"""`check_gradients` and `onnxloom grad`."""

import json

import numpy as np
import onnx
import pytest

import executor as ex
import interchange as ix
from executor.cli import main
from interchange.autodiff import registry

X = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)


def nested():
    return onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 16]>
        g (float[n, 3] x, bool flag) => (float[n, 3] y) <float[3] w = {0.5, -1, 2}> {
            [scale] scaled = Mul(x, w)
            [choice] chosen = If(flag) <
                then_branch = t () => (float[n, 3] a) { [wave] a = Sin(scaled) },
                else_branch = e () => (float[n, 3] b) {
                    v = Constant<value = float[3] {1, 2, 3}>()
                    b = Add(scaled, v)
                }>
            [squash] y = Tanh(chosen)
        }""")


def break_rule(monkeypatch, op_type, function):
    registry.find_rule("", op_type)
    monkeypatch.setitem(registry._RULES, ("", op_type), registry.Rule(function))


def verdicts(report):
    return {found.tensor: found.verdict for found in report.derivatives}


def test_inputs_weights_and_intermediates_agree_and_an_untaken_branch_is_flagged():
    report = ex.check_gradients(nested(), wrt=["x", "w", "v", "chosen"], feeds={"flag": True})
    assert report.ok
    assert verdicts(report) == {"x": "ok", "w": "ok", "v": "zero", "chosen": "ok"}
    assert "proves little: 'v'" in str(report)


@pytest.mark.parametrize(
    ("op_type", "rule", "node"),
    [
        ("Sin", lambda g, y, x: g * x.cos() * 1.01, "wave"),
        ("Tanh", lambda g, y, x: g * (1 - y), "squash"),
        ("Tanh", lambda g, y, x: g * np.float32("nan"), "squash"),
        ("If", lambda g, y, flag, **_: (None, g[0]), "choice"),
    ],
)
def test_a_wrong_rule_is_traced_to_its_node(op_type, rule, node, monkeypatch):
    break_rule(monkeypatch, op_type, rule)
    report = ex.check_gradients(nested(), wrt="w", feeds={"x": X, "flag": True})
    assert not report.ok
    assert [(fault.node, fault.op_type) for fault in report.faults] == [(node, op_type)]
    assert node in str(report)


@pytest.mark.parametrize(("function", "x"), [("relu", 0), ("log", -1)])
def test_a_point_without_a_derivative_is_not_a_fault(function, x):
    model = ix.build({"y": getattr(ix.input("x", "float32", [50]), function)()})
    report = ex.check_gradients(model, wrt="x", feeds={"x": np.full(50, x)})
    assert report.ok
    assert verdicts(report) == {"x": "kink"}


def test_random_operators_are_checked_with_fixed_draws():
    x = ix.input("x", "float32", [4, 3])
    model = ix.build({"y": ix.op.dropout(x.sin(), np.float32(0.5), True)})
    assert verdicts(ex.check_gradients(model, wrt="x")) == {"x": "ok"}


def test_the_command_writes_checks_and_reports(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(nested(), "model.onnx")
    command = ["grad", "model.onnx", "--wrt", "x", "-o", "out.onnx", "--check", "-i", "flag=true"]
    assert main([*command, "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed["added"] == {"inputs": ["y_grad"], "outputs": ["x_grad"]}
    assert printed["ok"]
    assert [port.name for port in ex.Session("out.onnx").outputs] == ["y", "x_grad"]

    break_rule(monkeypatch, "Sin", lambda g, y, x: g)
    assert main(command) == 1
    assert "At fault: 'wave' (Sin)" in capsys.readouterr().out
    assert main(["grad", "model.onnx", "--wrt", "z", "-o", "out.onnx"]) == 2
    assert "no tensor 'z'" in capsys.readouterr().err


def half_model(steps, dtype):
    text = f"g ({dtype}[n] x) => ({dtype}[n] y) {{ {steps} }}"
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 22]> {text}')


# Each kink of the activations below is among these, or lies next to one.
ON_KINKS = {"x": [-4, -3, -2.5, -1.3, -0.3, 0, 0.3, 1.1, 2.5, 3, 4]}
HALF_STEPS = [
    "y = HardSigmoid(x)",
    "y = HardSwish(x)",
    "y = Selu(x)",
    "y = LeakyRelu <alpha = 0.3> (x)",
    "y = ThresholdedRelu <alpha = 0.3> (x)",
    'y = Gelu <approximate = "tanh"> (x)',
    "y = Erf(x)",
    "a = Cast <to = 1> (x) b = Cast <to = 10> (a) c = Erf(b) y = CastLike(c, x)",
]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("steps", HALF_STEPS)
def test_a_right_rule_passes_in_a_half_type(steps, dtype):
    model = half_model(steps, dtype)
    smooth = ex.check_gradients(model, wrt="x", feeds={"x": np.linspace(-2, 2, 8)})
    assert verdicts(smooth) == {"x": "ok"}
    assert ex.check_gradients(model, wrt="x", feeds=ON_KINKS).ok


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float"])
@pytest.mark.parametrize("feeds", [{"x": [-1, 0.5]}, ON_KINKS], ids=["smooth", "kinks"])
def test_a_slightly_wrong_rule_is_found_in_any_type_and_on_kinks(feeds, dtype, monkeypatch):
    break_rule(monkeypatch, "Relu", lambda g, y, x: ix.where(x > 0, g * 1.002, 0))
    report = ex.check_gradients(half_model("[ramp] y = Relu(x)", dtype), wrt="x", feeds=feeds)
    assert [fault.node for fault in report.faults] == ["ramp"]


def test_kinks_that_cancel_along_one_direction_are_no_fault():
    x = ix.input("x", "float32", [2])
    model = ix.build({"y": x.relu()[0] - x.relu()[1]})
    seed = next(s for s in range(999) if _is_level(np.random.default_rng(s).normal(size=2)))
    report = ex.check_gradients(model, wrt="x", feeds={"x": [0, 0]}, seed=seed)
    assert verdicts(report) == {"x": "kink"}


def _is_level(direction):
    return abs(direction.sum()) < 0.002 * abs(np.diff(direction)[0])
