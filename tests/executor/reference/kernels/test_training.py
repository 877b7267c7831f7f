"""The node tests cover one step of each optimiser. These follow PyTorch over several."""

import numpy as np
import pytest

import interchange as ix
from tests.support.nodes import assert_same, node_model, run_reference

DOMAIN = "ai.onnx.preview.training"
MOMENTUM = {"alpha": 0.5, "beta": 1.0, "norm_coefficient": 0.25}


def step(op_type, count, *tensors, outputs, **attributes):
    inputs = np.float32(0.125), np.int64(count), *tensors
    return run_reference(
        *node_model(op_type, *inputs, opset=1, domain=DOMAIN, outputs=outputs, **attributes)
    )


@pytest.mark.peers
@pytest.mark.parametrize(
    ("op_type", "attributes", "peer", "settings"),
    [
        ("Adagrad", {"decay_factor": 0.5}, "Adagrad", {"lr_decay": 0.5, "eps": 1e-6}),
        ("Adam", {"epsilon": 0.0, "norm_coefficient": 0.25}, "Adam", {"weight_decay": 0.25}),
        ("Momentum", {"mode": "standard"}, "SGD", {}),
        ("Momentum", {"mode": "nesterov"}, "SGD", {"nesterov": True}),
    ],
)
def test_steps_follow_pytorch(op_type, attributes, peer, settings):
    import torch

    if op_type == "Momentum":
        attributes, settings = (
            MOMENTUM | attributes,
            {"momentum": 0.5, "weight_decay": 0.25} | settings,
        )
    rng = np.random.default_rng(0)
    weights = [rng.normal(size=shape) for shape in ((2, 3), (4,))]
    parameters = [torch.tensor(w, requires_grad=True) for w in weights]
    optimizer = getattr(torch.optim, peer)(parameters, lr=0.125, **settings)
    state = [np.zeros_like(w) for w in weights] * (2 if op_type == "Adam" else 1)
    for count in range(op_type == "Adam", 5):
        gradients = [rng.normal(size=w.shape) for w in weights]
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = torch.tensor(gradient)
        optimizer.step()
        tensors = *weights, *gradients, *state
        results = step(op_type, count, *tensors, outputs=2 + len(state), **attributes)
        weights, state = results[:2], results[2:]
    for weight, parameter in zip(weights, parameters, strict=True):
        assert_same(weight, parameter.detach().numpy())


def test_a_missing_tensor_is_reported():
    with pytest.raises(ix.Error, match="each weight needs 4 tensors"):
        step("Adam", 1, *np.ones((3, 2), np.float32), outputs=3)
