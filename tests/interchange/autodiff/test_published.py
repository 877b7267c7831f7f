"""Published models, as they ship, against finite differences and PyTorch."""

import numpy as np
import onnx
import pytest

import executor as ex
import interchange as ix
from interchange.autodiff.activity import depends_on
from interchange.autodiff.selection import DifferentiableModel
from tests.support.exported import pretrained
from tests.support.gradients import assert_close, assert_standard, is_float
from tests.support.nodes import run_onnxruntime
from tests.support.published import ALL_MODELS, model_feeds, model_path
from tests.support.twins import minilm_twin, stored_weights

pytestmark = pytest.mark.peers

# These take far longer, and have no operator that the others lack.
LEFT_OUT = {"bvlc_alexnet", "densenet121", "minilm_quantized", "vgg19", "whisper_tiny", "zfnet512"}
SIZES = {"piper": {"phonemes": 5}, "kokoro": {"tokens": 3}}


def run_backward(backward, feeds, of, y):
    """All the outputs on plain onnxruntime, and the random gradient that `of` was given."""
    proto = ix.to_proto(backward)
    assert_standard(proto)
    seed = np.random.default_rng(1).standard_normal(y.shape, np.float32)
    results = run_onnxruntime(proto, feeds | {f"{of}_grad": seed}, threads=2)
    return dict(zip((port.name for port in proto.graph.output), results, strict=True)), seed


def with_fed_weights(model, of, intermediate):
    """The forward model with inputs for its weights and for a nudge to an intermediate."""
    lifted = DifferentiableModel(model)
    weights = lifted.select_wrt(None, lifted.select(of))
    values = {w.name: w.term.stored.numpy() for w in weights}
    for w in weights:
        lifted.turn_into_input(w)
    lifted.outputs = {name: lifted.tensors[name] for name in (of, intermediate)}
    proto = ix.to_proto(lifted.to_model())
    nodes = list(proto.graph.node)
    index = next(i for i, node in enumerate(nodes) if intermediate in node.output)
    nodes[index].output[list(nodes[index].output).index(intermediate)] = "unnudged"
    nudge = onnx.helper.make_node("Add", ["unnudged", "nudge"], [intermediate])
    proto.graph.node.insert(index + 1, nudge)
    proto.graph.input.append(onnx.helper.make_tensor_value_info("nudge", 1, None))
    return ex.Session(proto, "reference", precision="float64"), values


def choose_tensors(name, model):
    """What to differentiate, and an intermediate on the way to it."""
    lifted = DifferentiableModel(model)
    of = model.graph.outputs[0].name
    if name == "kokoro":  # The phase after its STFT flips by pi under the least change.
        of = next(n for n in model.graph if n.op_type == "ConvTranspose" and "ups" in n.name)
        of = of.outputs[0].name
    sources = depends_on(lifted.select(of))
    inner = [
        v.name
        for v in lifted.tensors.values()
        if v.term in sources and v.term.call and v.term.call.op_type in ("Conv", "Softmax")
    ]
    # One Silero file computes everything inside an If, so that its output has to serve.
    return of, [of, *(tensor for tensor in inner if tensor != of)][-1]


def check_against_finite_differences(name):
    model, feeds = ix.load(model_path(name)), model_feeds(name, **SIZES.get(name, {}))
    of, intermediate = choose_tensors(name, model)
    forward, weights = with_fed_weights(model, of, intermediate)
    inputs = {key: x for key, x in feeds.items() if is_float(x) and key not in ("scales", "speed")}
    plain = ex.Session(model, "cpu").run(feeds, [of, intermediate])
    backward = ix.grad(model, of=of, wrt=[*weights, *inputs, intermediate])
    results, seed = run_backward(backward, feeds, of, plain[of])
    if of in results:
        assert_close(results[of], plain[of])
    results["nudge_grad"] = list(results.values())[-1]
    nudge = {"nudge": np.zeros_like(plain[intermediate])}
    point = {
        key: x.astype(np.float64) if is_float(x) else x
        for key, x in (feeds | weights | nudge).items()
    }
    rng = np.random.default_rng(2)
    for group in filter(None, (weights, inputs, nudge)):
        gradients = {key: results[f"{key}_grad"] for key in group}
        # Each tensor moves inversely to its gradient, within limits, so that all of them count.
        norms = {key: float(np.linalg.norm(g)) for key, g in gradients.items()}
        floor = max(norms.values()) * 1e-3
        moves = {
            key: rng.standard_normal(x.shape, np.float32) * (floor / max(norms[key], floor))
            for key, x in group.items()
        }
        step = 1e-7 if len(group) > 1 else 1e-4
        ahead, behind = (
            forward.run(point | {k: point[k] + np.float64(h) * d for k, d in moves.items()}, [of])
            for h in (step, -step)
        )
        expected = np.sum(seed * (ahead[of] - behind[of])) / (2 * step)
        terms = [gradients[key] * move for key, move in moves.items()]
        size = np.linalg.norm([np.linalg.norm(term) for term in terms])
        actual = sum(term.sum(dtype=np.float64) for term in terms)
        assert size > 0
        assert abs(actual - expected) < 1e-2 * size, (next(iter(group)), actual, expected, size)


@pytest.mark.parametrize("name", [name for name in ALL_MODELS if name not in LEFT_OUT])
def test_weights_inputs_and_an_intermediate_match_finite_differences(name):
    check_against_finite_differences(name)


def assert_matches_torch(actual, expected, name, rtol=1e-3):
    expected = expected.numpy().astype(np.float64)
    assert np.linalg.norm(actual - expected) <= rtol * np.linalg.norm(expected), name


def test_minilm_matches_pytorch():
    import torch

    module, names = minilm_twin()
    feeds, of = model_feeds("minilm"), "last_hidden_state"
    y = module(**{key: torch.from_numpy(x) for key, x in feeds.items()})[of]
    results, seed = run_backward(ix.grad(model_path("minilm")), feeds, of, y)
    y.backward(torch.from_numpy(seed))
    assert results.keys() == {of, *(f"{name}_grad" for name in names.values())}
    for name, parameter in module.named_parameters():
        actual = results[f"{names[name]}_grad"]
        if name.endswith("key.bias"):  # Softmax ignores it, so both gradients are only rounding.
            assert np.abs(actual).max() < 1e-4
        else:
            assert_matches_torch(actual if names[name] == name else actual.T, parameter.grad, name)


def test_resnet_matches_pytorch():
    import torch

    path, module = model_path("microsoft_resnet50"), pretrained("microsoft_resnet50").double()
    feeds, graph = model_feeds("microsoft_resnet50", batch=2), onnx.load(path).graph
    image = torch.tensor(feeds["pixel_values"], dtype=torch.float64, requires_grad=True)
    y = module(image).logits
    layers = [node for node in graph.node if node.op_type == "Conv"]
    wrt = ["pixel_values", *(name for node in layers for name in node.input[1:])]
    results, seed = run_backward(ix.grad(path, wrt=wrt), feeds, "logits", y)
    y.backward(torch.from_numpy(seed))
    # A few Relu inputs lie within rounding of zero, and take the other slope in float32.
    assert_matches_torch(results["pixel_values_grad"], image.grad, "pixel_values", 1e-2)
    assert len(layers) == 53
    for node in layers:
        # The exporter has folded each normalisation into the convolution before it.
        _, w, b = node.input
        block = module.get_submodule(w.removeprefix("model.").removesuffix(".convolution.weight"))
        norm = block.normalization
        gain = (norm.weight / (norm.running_var + norm.eps).sqrt()).detach().numpy()
        unfolded = results[f"{w}_grad"] * gain[:, None, None, None]
        assert_matches_torch(unfolded, block.convolution.weight.grad, w, 1e-2)
        assert_matches_torch(results[f"{b}_grad"], norm.bias.grad, b, 1e-2)


def silero_in_torch(model, tensors):
    """Follows the file's own Conv, LSTM and activation nodes with PyTorch's functions."""
    import torch
    from torch.nn import functional

    nodes = {kind: [n for n in model.graph.node if n.op_type == kind] for kind in ("Conv", "LSTM")}

    def conv(x, node):
        given = {a.name: list(a.ints) for a in node.attribute}
        stored = (tensors[name] for name in node.input[1:])
        return functional.conv1d(x, *stored, stride=given["strides"], padding=given["pads"][0])

    stft, *encoder, head = nodes["Conv"]
    x = conv(functional.pad(tensors["input"][:, None], (0, 64), "reflect"), stft)
    x = (x[:, :129] ** 2 + x[:, 129:] ** 2).sqrt()
    for node in encoder:
        x = conv(x, node).relu()
    w, r, b = (tensors[name][0] for name in nodes["LSTM"][0].input[1:4])
    h, c, states = tensors["h"][0, 0], tensors["c"][0, 0], []
    for frame in x[:, :, 0]:
        i, o, f, candidate = (w @ frame + r @ h + b[:512] + b[512:]).chunk(4)
        c = f.sigmoid() * c + i.sigmoid() * candidate.tanh()
        h = o.sigmoid() * c.tanh()
        states.append(h)
    return conv(torch.stack(states).relu()[:, :, None], head).sigmoid().flatten()


def test_silero_matches_pytorch():
    import torch

    name = "silero_vad_16k_sequence"
    model, feeds = onnx.load(model_path(name)), model_feeds(name)
    arrays = {key: x for key, x in (stored_weights(model) | feeds).items() if is_float(x)}
    tensors = {
        k: torch.tensor(x, dtype=torch.float64, requires_grad=True) for k, x in arrays.items()
    }
    y, of = silero_in_torch(model, tensors), model.graph.output[0].name
    results, seed = run_backward(ix.grad(model, of=of, wrt=list(tensors)), feeds, of, y)
    y.backward(torch.from_numpy(seed))
    assert_matches_torch(results[of], y.detach(), of)
    assert len(tensors) == 17
    for key, tensor in tensors.items():
        assert_matches_torch(results[f"{key}_grad"], tensor.grad, key)


def test_silero_has_finite_gradients_in_silence():
    name = "silero_vad_16k_sequence"
    model, feeds = ix.load(model_path(name)), model_feeds(name)
    feeds["input"][2:4] = 0
    of = model.graph.outputs[0].name
    results, _ = run_backward(ix.grad(model, of=of), feeds, of, np.zeros(8))
    assert all(np.isfinite(x).all() for x in results.values())


def test_quantised_minilm_goes_straight_through_as_its_float_form():
    seed = np.random.default_rng(0).normal(size=(2, 16, 384)).astype(np.float32)
    feeds = model_feeds("minilm") | {"last_hidden_state_grad": seed}
    quantised, exact = (
        ex.Session(ix.grad(model_path(name), straight_through=True)).run(feeds)
        for name in ("minilm_quantized", "minilm")
    )
    names = list(quantised)[1:]
    assert len(names) == 62  # The biases and the norms, and none of the 36 scales.
    a, b = (np.concatenate([found[name] for name in names]) for found in (quantised, exact))
    assert a @ b > 0.95 * np.linalg.norm(a) * np.linalg.norm(b)
