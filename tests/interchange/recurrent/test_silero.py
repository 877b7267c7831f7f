"""The gradient of a published recurrent model, as it ships."""

import numpy as np
import onnx
import pytest

import interchange as ix
from tests.support.gradients import assert_close, assert_gradients
from tests.support.nodes import run_onnxruntime
from tests.support.published import model_path, silero_sequence_feeds
from tests.support.recurrent import normal

pytestmark = pytest.mark.peers
NAME = "silero_vad_16k_sequence"
OUTPUTS = ["speech_probs", "hn", "cn"]
W, R, B = (f"onnx::LSTM_{number}" for number in (209, 210, 211))


def silero_in_pytorch(t):
    import torch
    from torch.nn import functional

    padded = functional.pad(t["input"][:, None], (128, 128), "reflect")
    spectrum = functional.conv1d(padded, t["stft.forward_basis_buffer"], stride=128)[..., 1:]
    x = torch.hypot(*spectrum.chunk(2, 1))
    for index, stride in enumerate((1, 2, 2, 1)):
        weights = t[f"encoder.{index}.weight"], t[f"encoder.{index}.bias"]
        x = functional.conv1d(x, *weights, stride, 1).relu()
    lstm = torch.nn.LSTM(128, 128).double()
    ordered = (
        torch.cat([weights.chunk(4)[gate] for gate in (0, 2, 3, 1)])
        for weights in (t[W][0], t[R][0], *t[B][0].chunk(2))
    )
    named = dict(zip(lstm.state_dict(), ordered, strict=True))
    y, state = torch.func.functional_call(lstm, named, (x.mT, (t["h"], t["c"])))
    logits = functional.conv1d(y.relu().permute(1, 2, 0), t["output.weight"], t["output.bias"])
    return logits.sigmoid().flatten(), *state


def test_matches_finite_differences():
    wrt = ["input", "h", "c", W, R, B]
    assert_gradients(model_path(NAME), silero_sequence_feeds(), of=OUTPUTS, wrt=wrt)


def test_every_gradient_matches_pytorch():
    import torch

    proto, feeds, rng = (
        onnx.load(model_path(NAME)),
        silero_sequence_feeds(),
        np.random.default_rng(0),
    )
    arrays = feeds | {t.name: onnx.numpy_helper.to_array(t) for t in proto.graph.initializer}
    tensors = {name: torch.tensor(a).double().requires_grad_() for name, a in arrays.items()}
    outputs = silero_in_pytorch(tensors)
    seeds = {
        f"{name}_grad": normal(rng, *y.shape) for name, y in zip(OUTPUTS, outputs, strict=True)
    }
    gradients = torch.autograd.grad(
        outputs, [*tensors.values()], [*map(torch.tensor, seeds.values())]
    )
    backward = ix.to_proto(ix.grad(proto, of=OUTPUTS, wrt=list(tensors)))
    results = run_onnxruntime(backward, feeds | seeds)
    expected = zip([*OUTPUTS, *tensors], [*outputs, *gradients], strict=True)
    for actual, (name, exact) in zip(results, expected, strict=True):
        assert_close(actual, exact.detach().numpy(), name)
