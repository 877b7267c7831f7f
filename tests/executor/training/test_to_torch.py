import copy
import weakref

import numpy as np
import pytest

import executor as ex
import interchange as ix
from executor.runtimes.onnxruntime import OnnxRuntime

pytestmark = pytest.mark.peers


def exported(module, example, path):
    import torch

    wrapped = torch.nn.Sequential(module).eval()  # The exporter would trace default arguments.
    torch.onnx.export(wrapped, (example,), path, input_names=["x"], dynamo=False)
    return path


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize("kind", ["LSTM", "TransformerEncoderLayer"])
def test_values_and_gradients_equal_the_exported_modules(kind, backend, tmp_path):
    import torch

    torch.manual_seed(0)
    original = getattr(torch.nn, kind)(8, 4).eval()
    for weight in original.parameters():  # The exporter would merge equal ones.
        torch.nn.init.normal_(weight, 0, 0.5)
    x = torch.randn(5, 1, 8, requires_grad=True)
    module = ex.to_torch(exported(original, x, tmp_path / "m.onnx"), backend)
    results = []
    for each in original, module:
        y = each(x)
        y = y[0] if isinstance(y, tuple) else y
        found = torch.autograd.grad(y.sin().sum(), [x, *each.parameters()])
        results.append((y, found[0], sum(g.square().sum() for g in found[1:])))
    torch.testing.assert_close(results[1], results[0], rtol=1e-3, atol=1e-4)


def tiny():
    x, count = ix.input("x", "float32", ["n", 2]), ix.input("count", "int64", [])
    y = (x @ ix.parameter(np.eye(2, dtype="f"), "layer.weight")).exp()
    return ix.build({"y": y * count, "largest": y.argmax(1)})


def test_the_forward_pass_runs_once(monkeypatch):
    import torch

    ran, run = [], OnnxRuntime.run

    def spy(runtime, *arguments):
        ran.extend(node.op_type for node in runtime._model.graph)
        return run(runtime, *arguments)

    monkeypatch.setattr(OnnxRuntime, "run", spy)
    module = ex.to_torch(tiny())
    y, largest = module(torch.zeros(3, 2) + 1, count=torch.tensor(2))
    y.sum().backward()
    assert (ran.count("Exp"), largest.requires_grad) == (1, False)
    torch.testing.assert_close(module.layer.weight.grad, torch.full((2, 2), 6 * np.e))


def test_an_optimiser_trains_it_and_the_weights_come_back():
    import torch

    module, x = copy.deepcopy(ex.to_torch(tiny())), torch.eye(2)
    module.load_state_dict({"layer.weight": torch.zeros(2, 2)})
    optimizer = torch.optim.SGD(module.parameters(), 0.1)
    for _ in range(60):
        optimizer.zero_grad()
        (module(x, 1)[0] - 2).square().mean().backward()
        optimizer.step()
    found = ex.Session(module.to_onnx()).run({"x": x, "count": 1})["y"]
    np.testing.assert_allclose(found, 2, atol=1e-2)
    with torch.no_grad():
        assert not module(x, 1)[0].requires_grad


def test_modes_and_running_statistics_are_pytorchs():
    import torch

    theirs, x = torch.nn.BatchNorm1d(3), torch.randn(8, 3)
    module = ex.to_torch(ix.build({"y": ix.nn.BatchNorm1d(3)(ix.input("x", "float32", ["n", 3]))}))
    torch.testing.assert_close(module(x), theirs(x))
    torch.testing.assert_close(module.eval()(x), theirs.eval()(x))


def test_only_adapters_are_trained_and_a_second_derivative_is_refused():
    import torch

    module = ex.to_torch(ix.lora(tiny(), 1))
    trained = [name for name, p in module.named_parameters() if p.requires_grad]
    assert trained == ["layer.lora_A.weight", "layer.lora_B.weight"]
    with pytest.raises(ix.GradientError, match="second derivative"):
        torch.autograd.grad(
            module(torch.eye(2), 1)[0].sum(), module.layer.lora_B.weight, create_graph=True
        )


def test_an_unused_output_adds_nothing():
    import torch

    w, v = (ix.parameter(np.ones(2, "f"), name) for name in "wv")
    h = ix.input("x", "float32", [2]) * w
    module = ex.to_torch(ix.build({"used": h, "unused": (h * 200).exp() * v}))
    module(torch.tensor([0.0, 1.0]))[0].sum().backward()
    assert (module.w.grad.tolist(), module.v.grad) == ([0, 1], None)


def test_an_input_that_changes_before_the_backward_pass():
    import torch

    module, tensor, array = ex.to_torch(tiny()), torch.ones(3, 2), np.ones((3, 2), "f")
    first, second = (module(x, 1)[0].sum() for x in (tensor, array))
    tensor *= 5
    array *= 5
    with pytest.raises(RuntimeError, match="inplace"):
        first.backward()
    second.backward()
    torch.testing.assert_close(module.layer.weight.grad, torch.full((2, 2), 3 * np.e))


def test_another_type_is_refused():
    import torch

    with pytest.raises(ix.InputError, match=r"cannot change that to torch\.float64"):
        ex.to_torch(tiny()).double()(torch.eye(2).double(), 1)


def test_activations_are_freed_by_the_backward_pass():
    import torch

    y = ex.to_torch(tiny())(torch.eye(2), 1)[0]
    activations = [weakref.ref(x) for x in y.grad_fn.saved_tensors[-1].kept.values()]
    y.sum().backward(retain_graph=True)
    y.sum().backward()
    assert activations
    assert not any(reference() is not None for reference in activations)
