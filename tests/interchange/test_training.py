"""training_step, against PyTorch's own loop and closed forms."""

import numpy as np
import onnx
import pytest

import executor as ex
import interchange as ix
from tests.support.gradients import assert_standard
from tests.support.nodes import run_onnxruntime

RNG = np.random.default_rng(0)
X = RNG.normal(size=(16, 5)).astype(np.float32)
WEIGHTS = {
    name: RNG.normal(size=shape).astype(np.float32) / 2
    for name, shape in {"first": (5, 8), "bias": (8,), "second": (8, 3)}.items()
}
TARGETS = {
    "cross_entropy": np.r_[RNG.integers(0, 3, 14), -100, -100],
    "binary_cross_entropy": RNG.uniform(size=(16, 3)).astype(np.float32),
    "mse": RNG.normal(size=(16, 3)).astype(np.float32),
    "l1": RNG.normal(size=(16, 3)).astype(np.float32),
}


def network(x, first, bias, second):
    return (x @ first + bias).tanh() @ second


def model():
    weights = (ix.parameter(array, name) for name, array in WEIGHTS.items())
    return ix.build({"y": network(ix.input("x", "float32", ["batch", 5]), *weights)})


def run_steps(step, source, count, **feeds):
    """Loops on plain onnxruntime, as a browser or a device would."""
    proto, state, losses = ix.to_proto(step), ix.initial_state(step, source), []
    assert_standard(proto)
    for _ in range(count):
        outputs = run_onnxruntime(proto, feeds | state)
        results = dict(zip((port.name for port in proto.graph.output), outputs, strict=True))
        state = {name: results[f"{name}_next"] for name in state}
        losses.append(outputs[0])
    return losses, ix.trained_weights(step, results)


@pytest.mark.peers
@pytest.mark.parametrize("loss", TARGETS)
@pytest.mark.parametrize(
    ("optimizer", "settings"),
    [
        ("sgd", {}),
        ("momentum", {"momentum": 0.8, "weight_decay": 0.1}),
        ("adamw", {}),
        ("adamw", {"betas": (0.0, 0.9), "eps": 1e-3, "weight_decay": 0.2}),
    ],
)
def test_the_loss_curve_is_pytorchs(loss, optimizer, settings):
    import torch

    step = ix.training_step(model(), loss, optimizer=optimizer, lr=0.02, **settings)
    losses, trained = run_steps(step, model(), 20, x=X, target=TARGETS[loss])

    weights = {name: torch.tensor(array, requires_grad=True) for name, array in WEIGHTS.items()}
    kind = torch.optim.AdamW if optimizer == "adamw" else torch.optim.SGD
    updater = kind(weights.values(), lr=0.02, **settings)
    spelled = {"binary_cross_entropy": "binary_cross_entropy_with_logits", "cross_entropy": loss}
    criterion = getattr(torch.nn.functional, spelled.get(loss, f"{loss}_loss"))
    expected = []
    for _ in range(20):
        updater.zero_grad()
        cost = criterion(network(torch.tensor(X), **weights), torch.tensor(TARGETS[loss]))
        cost.backward()
        updater.step()
        expected.append(cost.item())
    np.testing.assert_allclose(losses, expected, rtol=1e-5)
    for name, weight in weights.items():
        np.testing.assert_allclose(trained[name], weight.detach(), atol=1e-5)


CONSTANT_WEIGHT = """
    <ir_version: 8, opset_import: ["": 13]>
    g (float[2] x) => (float cost) {
        w = Constant<value_floats = [1.0, 2.0]>()
        p = Mul(x, w)
        cost = ReduceSum<keepdims = 0>(p)
    }"""


def test_a_weight_in_a_constant_node_is_trained_and_written_back():
    source, x = onnx.parser.parse_model(CONSTANT_WEIGHT), np.array([1, -2], np.float32)
    step = ix.training_step(source, "cost", optimizer="momentum", momentum=0.5, lr=0.25)
    losses, trained = run_steps(step, source, 2, x=x)
    np.testing.assert_array_equal(losses, [-3, -4.25])
    np.testing.assert_array_equal(trained["w"], [1, 2] - 0.25 * 2.5 * x)
    assert ex.Session(ix.with_weights(source, trained)).run({"x": x})["cost"] == trained["w"] @ x


def test_the_first_step_of_adamw_moves_each_weight_by_the_rate_that_is_fed():
    source, x = onnx.parser.parse_model(CONSTANT_WEIGHT), np.array([1e-2, -30], np.float32)
    step = ix.training_step(source, weight_decay=0)
    _, trained = run_steps(step, source, 1, x=x, learning_rate=np.array(0.5, np.float32))
    np.testing.assert_allclose(trained["w"], [0.5, 2.5], rtol=2e-6)


def test_a_loss_function_and_a_choice_of_weights():
    def huber(y):
        return ((y - ix.input("wanted", "float32", ["batch", 3])).square() + 1).sqrt().mean()

    step = ix.training_step(model(), huber, wrt="second", lr=0.05)
    losses, trained = run_steps(step, model(), 10, x=X, wanted=TARGETS["mse"])
    assert list(trained) == ["second"]
    assert losses[-1] < losses[0]


def test_a_class_out_of_range_is_an_error():
    step = ix.training_step(model(), "cross_entropy")
    with pytest.raises(ix.ExecutionError):
        ex.Session(step).run({"x": X[:1], "target": [-1], **ix.initial_state(step, model())})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "must be a scalar"),
        ({"loss": "hinge"}, "no loss 'hinge'"),
        ({"loss": "mse", "optimizer": "adam"}, "Did you mean 'adamw'"),
        ({"loss": "mse", "momentum": 0.9}, "no setting 'momentum'"),
        ({"loss": "mse", "betas": (1, 1)}, "betas"),
        ({"loss": "mse", "lr": -1}, "above 0"),
        ({"loss": "mse", "wrt": "x"}, "stores no tensor 'x'"),
    ],
)
def test_wrong_arguments_are_explained(arguments, message):
    with pytest.raises(ix.Error, match=message):
        ix.training_step(model(), **arguments)


def test_a_weight_of_another_shape_is_refused():
    with pytest.raises(ix.InputError, match=r"float32\[8\].*float64\[3\]"):
        ix.with_weights(model(), {"bias": np.zeros(3)})


def test_a_step_of_a_later_format_is_refused():
    step = ix.training_step(model(), "mse")
    step.metadata_props["onnxloom.training"] = '{"version": 2}'
    with pytest.raises(ix.ModelError, match="version 2"):
        ix.initial_state(step, model())


@pytest.mark.parametrize("text", ["[]", '{"version": 1}', "[" * 100_000], ids=len)
@pytest.mark.parametrize("key", ["onnxloom.training", "onnxloom.lora"])
def test_damaged_metadata_is_named(key, text):
    step = ix.training_step(model(), "mse")
    step.metadata_props[key] = text
    with pytest.raises(ix.ModelError, match=f"metadata '{key}' cannot be used"):
        ix.merge_lora(step) if key == "onnxloom.lora" else ix.initial_state(step, model())
