"""What gradients do where finite differences cannot tell: ties, kinks, poles and rounding."""

import numpy as np
import pytest

import executor as ex
import interchange as ix
from interchange import op
from tests.support.gradient_cases import floats, normal
from tests.support.gradients import assert_close, assert_gradients, slopes
from tests.support.nodes import run_onnxruntime


@pytest.mark.parametrize(
    ("function", "point", "expected"),
    [
        (op.reduce_max, [3, 1, 3, 3], [1 / 3, 0, 1 / 3, 1 / 3]),
        (op.reduce_min, [1, 1, 2], [0.5, 0.5, 0]),
        (lambda x: op.leaky_relu(x, alpha=0.25), [-1, 0, 1], [0.25, 0.25, 1]),
        (lambda x: op.leaky_relu(x, alpha=-2), [-1, 0, 1], [-2, -2, 1]),
        (op.relu, [-1, 0, 1], [0, 0, 1]),
        (op.abs, [-1, 0, 1], [-1, 0, 1]),
        (lambda x: op.clip(x, 0, 1), [-1, 0, 1, 2], [0, 1, 1, 0]),
        (op.reduce_l2, [0, 0], [0, 0]),
        (lambda x: op.sqrt(x * x + op.pow(x, 2.0)), [0, 1], [0, 2**0.5]),
        (op.sqrt, [0, 4], [np.inf, 0.25]),
        (lambda x: op.sqrt(x) * floats(0, 1), [0, 4], [0, 0.25]),
        (lambda x: op.sqrt(op.relu(x)), [-1, 4], [0, 0.25]),
        (lambda x: op.where(x > 0, op.sqrt(x), 0), [-1, 0, 4], [0, 0, 0.25]),
        (lambda x: op.where(x > 0, x * op.log(x), 0), [-1, 0, 1], [0, 0, 1]),
        (lambda x: op.where(x > 0, op.sin(op.sqrt(x)) / x, 0), [-1, 0], [0, 0]),
        (lambda x: op.where(x > 50, x, op.log(1 + op.exp(x))), [1000, 0], [1, 0.5]),
        (lambda x: op.where(x > -1, op.softmax(x * np.inf), x), [-2, -3], [1, 1]),
        (lambda x: op.round(x) + op.floor(x) + op.sign(x) + op.hardmax(x), [0.3, 2.6], [0, 0]),
        (lambda x: op.cast(op.cast(x, to="int32"), to="float32") * x, [1.5, -2.5], [1, -2]),
    ],
)
def test_slope_at_a_special_point(function, point, expected):
    np.testing.assert_allclose(slopes(function, point), expected, rtol=1e-6)


@pytest.mark.parametrize("function", [op.max, op.min])
def test_a_tie_goes_to_the_first_operand(function):
    np.testing.assert_array_equal(slopes(function, [2], [2]), [[1], [0]])
    other = 1 if function is op.max else 3
    np.testing.assert_array_equal(slopes(function, [other], [2], [2]), [[0], [1], [0]])


def test_an_unchosen_branch_adds_nothing_to_a_broadcast_weight():
    of_x, of_w = slopes(lambda x, w: op.where(x > 0, op.log(x) * w, 0), [-1, 0, np.e], 2)
    np.testing.assert_allclose([*of_x, of_w], [0, 0, 2 / np.e, 1], rtol=1e-6)


def test_an_unchosen_branch_adds_nothing_to_a_broadcast_divisor():
    of_x, of_w = slopes(lambda x, w: op.where(x > 0, op.log(x) / w, 0), [-1, 0, np.e], 2)
    np.testing.assert_allclose([*of_x, of_w], [0, 0, 0.5 / np.e, -0.25], rtol=1e-6)


def test_the_zeros_of_where_stay_exact_in_a_second_derivative():
    def slope(x):
        return ix.gradients(op.reduce_sum(op.where(x > 0, op.sqrt(x), 0), keepdims=0), x)

    np.testing.assert_allclose(slopes(slope, [-1, 0, 4]), [0, 0, -1 / 32])


def test_a_gradient_that_happens_to_be_zero_keeps_its_own_derivative():
    def slope(x):
        error = op.sqrt(x) - 2
        return ix.gradients(op.reduce_sum(error * error, keepdims=0), x)

    np.testing.assert_allclose(slopes(slope, [4]), [1 / 8])


def test_one_model_sums_over_whichever_axes_were_broadcast_in_each_run():
    a, b = (ix.input(name, "float32", [None, None]) for name in "ab")
    model = ix.build({"y": op.tanh(a * b) + a})
    for first, second in [((3, 4), (3, 4)), ((1, 4), (3, 1)), ((3, 4), (1, 1)), ((0, 4), (1, 4))]:
        assert_gradients(model, {"a": normal(*first), "b": normal(*second, seed=1)})


def test_residual_branches_need_no_check_for_broadcasting():
    x = ix.input("x", "float32", ["batch", 2, "time"])
    w = ix.parameter(normal(2, 2, 3), name="w")
    same = op.conv(op.pad(x, [0, 0, 2, 0, 0, 0]), w) + x
    halved = op.conv(same, w, strides=[2], pads=[1, 1])
    y = halved + op.max_pool(x, kernel_shape=[1], strides=[2])
    backward = assert_gradients(ix.build({"y": y}), {"x": normal(2, 2, 7)}, wrt="x")
    assert "ReduceSum" not in {node.op_type for node in backward.graph.node}


def test_a_normalisation_written_out_expands_no_gradient_and_negates_only_sums():
    x = ix.input("x", "float32", ["batch", 4])
    centered = x - op.reduce_mean(x, [1])
    y = centered / op.sqrt(op.reduce_mean(op.pow(centered, 2.0), [1]) + 0.1)
    nodes = assert_gradients(ix.build({"y": y}), {"x": normal(3, 4)}, order=2).graph.node
    producers = {node.output[0]: node.op_type for node in nodes}
    assert "Expand" not in producers.values()
    assert {producers[node.input[0]] for node in nodes if node.op_type == "Neg"} == {"ReduceSum"}


@pytest.mark.parametrize(
    "function",
    [
        lambda x: op.reduce_sum(x, [0]) * op.reduce_mean(x, [1]),
        lambda x: op.reduce_sum(op.pow(x, np.full((1, 1, 1), 2, np.float32)), keepdims=0),
    ],
)
def test_the_gradient_of_a_sum_is_expanded_where_nothing_else_broadcasts_it(function):
    x = ix.input("x", "float32", ["batch", 4])
    assert_gradients(ix.build({"y": function(x)}), {"x": normal(3, 4)})


def test_a_seed_that_was_expanded_can_be_differentiated_by():
    def slope_by_seed(x):
        seed = op.expand(op.reduce_max(x), op.shape(x))
        slope = ix.gradients(op.pow(x, 2.0), x, seed)
        return ix.gradients(op.reduce_sum(slope, keepdims=0), seed)

    np.testing.assert_array_equal(slopes(slope_by_seed, [1, 3]), [2, 2])


@pytest.mark.parametrize(
    "gather", [op.gather, lambda x, at: op.gather_nd(x, op.unsqueeze(at, [1]))]
)
def test_no_update_is_lost_on_several_threads(gather):
    x, at = ix.input("x", "float32", [3, 2]), ix.input("at", "int64", ["n"])
    backward = ix.grad(ix.build({"y": op.reduce_sum(gather(x, at), keepdims=0)}), wrt="x")
    feeds = {"x": normal(3, 2), "at": np.arange(200_000) % 2}
    _, counts = run_onnxruntime(ix.to_proto(backward), feeds, threads=4)
    np.testing.assert_array_equal(counts[:, 0], [100_000, 100_000, 0])


def test_half_precision_gradients_run_on_onnxruntime():
    x = ix.input("x", "float16", ["n", 4])
    y = op.layer_normalization(op.gather(x, [1, 1, 0]), np.ones(4, np.float16))
    model = ix.build({"y": op.reduce_mean(op.relu(y), [1])})
    assert_gradients(model, {"x": normal(2, 4).astype(np.float16)})


@pytest.mark.peers
@pytest.mark.parametrize("shape", [(2, 8, 6), ("batch", 8, None)])
def test_gradients_run_on_openvino(shape):
    import openvino

    x, gain = ix.input("x", "float32", shape), ix.input("gain", "float32", [None, 1, None])
    square = ix.parameter(normal(8, 8), name="square")
    h = op.conv(
        x * gain, ix.parameter(normal(8, 4, 3), name="w"), group=2, strides=[2], pads=[1, 1]
    )
    h = op.matmul(op.transpose(op.relu(h), perm=[0, 2, 1]), square)
    model = ix.build({"y": op.log(op.softmax(op.gather(h / 8, [0, 0, 2], axis=1)))})
    backward = ix.to_proto(ix.grad(model, wrt=["x", "gain", "w", "square"]))
    feeds = {"x": normal(2, 8, 6), "gain": normal(1, 1, 6), "y_grad": normal(2, 3, 8)}
    core = openvino.Core()
    settings = {"INFERENCE_PRECISION_HINT": "f32"}
    results = core.compile_model(core.read_model(backward.SerializeToString()), "CPU", settings)(
        feeds
    )
    for name, expected in ex.Session(backward, "reference").run(feeds).items():
        assert_close(results[name], expected, name)
