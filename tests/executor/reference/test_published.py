"""The reference executor beside onnxruntime on published models, as shipped and as rewritten."""

from functools import partial

import numpy as np
import onnx
import pytest
from onnx import helper

import executor as ex
from tests.support import rewritten
from tests.support.nodes import run_onnxruntime, run_reference
from tests.support.published import ALL_MODELS, model_feeds, model_path

pytestmark = pytest.mark.peers


def assert_close(actual, expected, share=2e-4):
    """No error may exceed a share of the tensor's largest value."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=share * np.abs(expected).max())


def assert_outputs_agree(model, feeds):
    expected = run_onnxruntime(model, feeds, optimize=False)
    for ours, theirs in zip(run_reference(model, feeds), expected, strict=True):
        assert_close(ours, theirs)


@pytest.mark.parametrize(
    "name", [name for name in ALL_MODELS if name not in ("kokoro", "minilm_quantized")]
)
def test_published_model(name):
    assert_outputs_agree(onnx.load(model_path(name)), model_feeds(name))


def test_silero_at_8_khz():
    assert_outputs_agree(onnx.load(model_path("silero_vad")), model_feeds("silero_vad", rate=8000))


def test_kokoro_on_each_side_of_its_stft():
    """The phase after the STFT is ill-conditioned, so both go on from the same spectrum."""
    model, feeds = onnx.load(model_path("kokoro")), model_feeds("kokoro")
    graph = model.graph
    (stft,) = [node for node in graph.node if node.op_type == "STFT"]
    names = [node.output[0] for node in graph.node if node.op_type == "LSTM"]
    graph.output.extend(
        map(helper.make_empty_tensor_value_info, [*names, stft.input[0], stft.output[0]])
    )
    audio, *states, signal, spectrum = run_onnxruntime(model, feeds, optimize=False)

    graph.input.append(helper.make_tensor_value_info(stft.output[0], onnx.TensorProto.FLOAT, None))
    feeds[stft.output[0]] = spectrum
    graph.output[-1].name = stft.output[0] = "own_spectrum"
    our_audio, *our_states, our_signal, our_spectrum = run_reference(model, feeds)
    for ours, theirs in zip([our_audio, *our_states], [audio, *states], strict=True):
        assert_close(ours, theirs)
    # The signal is the sine of a phase that float32 has summed to tens of thousands.
    assert_close(our_signal, signal, 2e-2)
    assert_close(our_spectrum, spectrum, 2e-2)


def rewritten_model(name, steps, folder):
    path = model_path(name)
    for number, step in enumerate(steps):
        source, path = path, folder / f"{number}.onnx"
        step(source, path)
    return onnx.load(path)


def operators(model):
    return {node.op_type for node in model.graph.node}


EXTENDED, BASIC = rewritten.optimized, partial(rewritten.optimized, level="BASIC")
BERT = partial(rewritten.fused, model_type="bert", heads=12, width=384)
FOUR_BITS = partial(rewritten.block_quantized, block_size=32)
# Without VNNI, onnxruntime's products of full-range uint8 and int8 saturate.
DYNAMIC = partial(
    rewritten.dynamically_quantized, reduce_range=True, extra_options={"DefaultTensorType": 1}
)


def static(name, layout):
    feeds = model_feeds(name)
    return partial(rewritten.statically_quantized, feeds=feeds, layout=layout, reduce_range=True)


@pytest.mark.parametrize(
    ("name", "steps", "written"),
    [
        ("minilm", [BASIC], {"MatMul"}),
        ("minilm", [EXTENDED], {"BiasGelu", "FusedMatMul", "LayerNormalization"}),
        ("minilm", [BERT], {"Attention", "EmbedLayerNormalization", "SkipLayerNormalization"}),
        ("minilm", [partial(BERT, use_multi_head_attention=True)], {"MultiHeadAttention"}),
        ("minilm", [FOUR_BITS], {"MatMulNBits"}),
        ("piper", [EXTENDED], {"FusedConv", "Gelu"}),
        ("shufflenet", [EXTENDED], {"FusedConv"}),
        ("silero_vad_16k_sequence", [EXTENDED], {"FusedConv"}),
    ],
    ids=lambda value: "+".join(sorted(value)) if isinstance(value, set) else None,
)
def test_optimised_model(name, steps, written, tmp_path):
    model = rewritten_model(name, steps, tmp_path)
    assert written <= operators(model)
    assert_outputs_agree(model, model_feeds(name))


@pytest.mark.parametrize(
    ("name", "steps", "written"),
    [
        ("minilm_quantized", [], {"MatMulInteger"}),
        ("minilm_quantized", [EXTENDED], {"DynamicQuantizeMatMul", "MatMulIntegerToFloat"}),
        ("minilm", [BERT, DYNAMIC], {"QAttention", "QEmbedLayerNormalization"}),
        ("minilm", [static("minilm", "QOperator")], {"QLinearAdd", "QLinearMul", "QLinearSoftmax"}),
        ("silero_vad_16k_sequence", [DYNAMIC], {"DynamicQuantizeLSTM", "ConvInteger"}),
        ("shufflenet", [static("shufflenet", "QDQ"), EXTENDED], {"QGemm", "QLinearConcat"}),
    ],
    ids=lambda value: "+".join(sorted(value)) if isinstance(value, set) else None,
)
def test_quantised_model_node_by_node(name, steps, written, tmp_path):
    """One level rounded the other way changes all that follows, so nodes are judged alone."""
    model = rewritten_model(name, steps, tmp_path)
    assert written <= operators(model)
    protos = {node.output[0]: node for node in model.graph.node}
    checked = set()

    def check(node, inputs, outputs):
        if node.op_type == "Constant":
            return
        proto = protos[node.outputs[0].name]
        feeds = {name: x for name, x in zip(proto.input, inputs, strict=False) if name}
        theirs = run_onnxruntime(lone_node(proto, feeds, model), feeds, optimize=False)[0]
        if theirs.dtype.itemsize == 1:
            assert np.abs(outputs[0].astype(int) - theirs).max() <= 1, proto.name
        else:
            assert_close(outputs[0], theirs, 2e-4 * (theirs.dtype.kind == "f"))
        checked.add(node.op_type)

    ex.Session(model, "reference").run(model_feeds(name), hook=check)
    assert written <= checked


def lone_node(node, feeds, model):
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feeds.items()
    ]
    graph = helper.make_graph(
        [node], "node", inputs, [helper.make_empty_tensor_value_info(node.output[0])]
    )
    return helper.make_model(graph, opset_imports=model.opset_import, ir_version=10)
