"""`ix.op`, and writing its calls for each opset."""

import numpy as np
import onnx
import pytest
from scipy import signal, special

import executor as ex
import interchange as ix
from interchange import op
from interchange.builder.calls import NEWEST_OPSET
from interchange.graph.naming import function_name
from tests.support.expressions import ROWS, assert_computes, placeholders
from tests.support.nodes import assert_same, run_onnxruntime

IMAGE = np.random.default_rng(0).normal(size=(1, 2, 4, 4)).astype(np.float32)


def checked(outputs, opset):
    model = ix.to_proto(ix.build(outputs, opset=opset))
    onnx.checker.check_model(model, full_check=True)
    return model


def test_every_operator_has_a_documented_function():
    schemas = [s for s in onnx.defs.get_all_schemas() if not s.deprecated and s.name != "Gradient"]
    assert len(schemas) > 200
    for schema in schemas:
        text = getattr(op, function_name(schema.name)).__doc__
        assert text.startswith(f"The {schema.name} operator")
        assert all(formal.description in text for formal in schema.inputs)


def test_numbers_take_the_type_that_the_operator_expects():
    x = ix.constant([[4.0, 9.0]], "float64")
    top, where = op.top_k(op.clip(x, 0.1, 5), [1])
    assert_computes([top, where, op.pow(x, 0.1)], [[[5.0]], [[1]], [[4**0.1, 9**0.1]]], rtol=1e-15)


def test_optional_outputs_come_on_request():
    assert isinstance(op.max_pool(IMAGE, kernel_shape=[2, 2]), ix.Value)
    pooled, indices = op.max_pool(IMAGE, kernel_shape=[4, 4], outputs=2)
    expected = IMAGE.max((2, 3), keepdims=True)
    assert_computes([pooled, ix.constant(IMAGE).flatten()[indices]], [expected, expected])


@pytest.fixture(scope="module")
def everything():
    """The table's float32 rows, and the operators whose form changed after opset 18."""
    x, grid = ix.constant(IMAGE), np.zeros((1, 2, 2, 2), np.float32)
    outputs = {
        "dft": op.dft(x[0, ..., None], axis=1),
        "dft by default": op.dft(x[0, ..., None]),
        "grid": op.grid_sample(x, grid, mode="cubic"),
        "linear grid": op.grid_sample(x, grid),
        "window": op.hamming_window(5),
        "normalized": op.mean_variance_normalization(x),
        "pool": op.average_pool(x, kernel_shape=[2, 2]),
        "depth": op.space_to_depth(x, blocksize=2),
        "quantized": op.dequantize_linear(op.quantize_linear(x, 0.1), 0.1),
        "loop": ix.while_loop(lambda v: v.abs().sum() < 99, lambda v: v * 2, x),
    }
    for name, row in ROWS.items():
        outputs[name] = row.function(ix, *map(ix.constant, row.typed("float32")))
    return outputs, ex.Session(ix.build(outputs), "reference").run({})


@pytest.mark.parametrize("opset", range(18, NEWEST_OPSET + 1))
def test_every_opset_passes_the_checker_and_means_the_same(everything, opset):
    outputs, expected = everything
    model = checked(outputs, opset)
    assert model.opset_import[0].version == opset
    if opset in (20, NEWEST_OPSET):
        for name, result in ex.Session(model, "reference").run({}).items():
            assert_same(result, expected[name], rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(
    ("call", "needed"),
    [
        (lambda x: op.gelu(x), 20),
        (lambda x: op.rms_normalization(x, [1.0] * 4), 23),
        (lambda x: op.group_normalization(x, [1.0] * 2, [0.0] * 2, num_groups=2), 21),
        (lambda x: op.average_pool(x, kernel_shape=[2, 2], dilations=[2, 2]), 19),
        (lambda x: op.pad(x, [0] * 8, mode="wrap"), 19),
        (lambda x: op.cast(x, to="float8_e4m3fn"), 19),
        (lambda x: op.reduce_max(x > 0), 20),
        (lambda x: op.sin(x.to("bfloat16")), 22),
        (lambda x: op.grid_sample(x[None], ix.zeros(1, 1, 1, 1, 3)), 20),
        (lambda x: op.mod(x, 2.0), 28),
        (lambda x: op.gemm(x, x[0, 0]), 29),
        (lambda x: op.scatter_elements(x, x.long() * 0, x, reduction="mean"), 29),
        (lambda x: op.hamming_window(4, alpha=0.54, beta=0.46), 29),
    ],
)
def test_a_newer_form_names_the_opset_that_it_needs(call, needed):
    (x,), feeds = placeholders([IMAGE], dynamic=False)
    y = call(x)
    with pytest.raises(ix.BuildError, match=f"needs opset {needed}, but the target is"):
        ix.build({"y": y}, opset=needed - 1)
    checked({"y": y}, needed)
    assert ex.evaluate(y, feeds).shape == y.shape


def test_hamming_window_keeps_its_coefficients():
    assert_computes(
        op.hamming_window(6), signal.get_window(("general_hamming", 25 / 46), 6).astype("f")
    )
    usual = ex.evaluate(op.hamming_window(6, alpha=0.54, beta=0.46))
    assert_same(usual, signal.get_window("hamming", 6).astype("f"))


def test_machine_learning_operators_import_their_domain():
    (x,), feeds = placeholders([np.float32([[1, 3], [5, 2]])])
    scaled = op.scaler(x, offset=[1, 2], scale=[2, 10])
    labels = op.label_encoder(scaled.argmax(1), keys_int64s=[0, 1], values_int64s=[70, 80])
    assert_computes([scaled, labels], [np.float32([[0, 10], [8, 0]]), [80, 70]], feeds)
    assert ix.build({"y": labels}).opset_imports == {"": 18, "ai.onnx.ml": 4}


def test_flex_attention_takes_python_functions():
    q, bias = ix.constant(IMAGE), ix.constant(IMAGE[0, 0])
    y = op.flex_attention(q, q, q[..., :3], scale=0.3, score_mod=lambda scores: scores + bias)
    expected = special.softmax(IMAGE @ IMAGE.mT * 0.3 + IMAGE[0, 0], -1) @ IMAGE[..., :3]
    assert y.shape == expected.shape
    assert_same(ex.Session(checked({"y": y}, 26), "reference").run({})["y"], expected)


def test_optimisers_return_what_they_update():
    settings = {"alpha": 0.5, "beta": 1, "mode": "standard", "norm_coefficient": 0}
    weights, velocity = op.momentum(0.1, np.int64(1), [1.0], [2.0], [4.0], **settings)
    assert_same(ex.evaluate([weights, velocity]), np.float32([[0.6], [4]]))


@pytest.mark.parametrize("pool", [op.max_pool, op.average_pool])
def test_a_window_that_starts_in_the_padding_is_not_counted_in_older_opsets(pool):
    y = pool(IMAGE, kernel_shape=[1, 3], strides=[2, 2], ceil_mode=1)
    reduce = np.max if pool is op.max_pool else np.mean
    windows = [IMAGE[:, :, ::2, :3], IMAGE[:, :, ::2, 2:]]
    assert_computes(y, np.stack([reduce(window, -1) for window in windows], -1))


def test_a_classifier_may_end_in_a_sequence_of_maps():
    (x,), feeds = placeholders([np.float32([[0.25, 0.75]])])
    model = checked({"y": op.zip_map(x, classlabels_int64s=[3, 4])}, 18)
    assert run_onnxruntime(model, feeds) == [[{3: 0.25, 4: 0.75}]]


def test_ranks_survive_sizes_and_axes_that_come_at_run_time():
    (x,), feeds = placeholders([IMAGE])
    axes, sizes = ix.input("axes", "int64", [1]), ix.input("sizes", "int64", [2])
    found = [op.reduce_sum(x, axes, keepdims=0), op.squeeze(x, axes), op.split(x, sizes, axis=3)[1]]
    found.append(op.hann_window(sizes[1]))
    expected = [IMAGE[0], IMAGE[0], IMAGE[..., 2:], np.float32([0, 1])]
    assert_computes(found, expected, feeds | {"axes": np.array([0]), "sizes": np.array([2, 2])})
