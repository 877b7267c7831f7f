"""Every way to compute a convolution gives what onnxruntime gives, on any processor."""

import numpy as np
import pytest

import executor as ex
import interchange as ix
from executor.reference.kernels import convolution, patch_products
from executor.reference.optimizer import fusion
from interchange import op
from tests.support.draws import Draw, compute, draws
from tests.support.nodes import assert_same, run_onnxruntime
from tests.support.windows import draw_window


@pytest.fixture(autouse=True)
def _no_second_try(monkeypatch):
    """A fused step that fails runs its nodes one by one, which would hide a broken method."""
    monkeypatch.setattr(fusion, "subprogram", lambda *_: None)


@pytest.fixture(params=[False, True], ids=["blas", "panels"])
def either_processor(request, monkeypatch):
    monkeypatch.setattr(convolution, "has_small_products", lambda: request.param)
    monkeypatch.setattr(convolution, "thread_count", lambda: 1)


@pytest.fixture
def small_blocks(monkeypatch):
    for name in ("_BLOCK", "_LEAST_ROWS", "_LEAST_COLUMNS"):
        monkeypatch.setattr(patch_products, name, 24)


def check(draw, shape, filters, **node):
    """A convolution with constant weights, on an input in either order in memory."""
    w = ix.parameter(draw.array(filters) / np.float32(np.prod(filters[1:]) ** 0.5), "w")
    b = draw.choice(None, ix.parameter(draw.array(filters[0]), "b"))
    y = op.conv(ix.input("x", "float32", shape), w, b, **node)
    model = ix.to_proto(ix.build({"y": draw.choice(y, y.relu(), y.clamp(-1, 2))}))
    x = draw.array(shape)
    (expected,) = run_onnxruntime(model, {"x": x}, optimize=False)
    runtime = ex.Session(model, "reference").runtime
    for laid_out in (x, np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)):
        laid_out.flags.writeable = False
        (actual,) = runtime.run({"x": laid_out}, ("y",))
        np.testing.assert_allclose(actual, expected, 1e-4, 1e-4, err_msg=f"{filters} {node}")


def test_constant_filters_of_any_geometry(either_processor, small_blocks):
    for draw in draws(30):
        sizes, node = draw_window(draw, draw.integer(1, 3))
        group, channels = draw.choice(1, 1, 2), draw.choice(1, 3, 40, 170)
        shape = draw.integer(1, 3), group * channels, sizes[0] + draw.integer(0, 9), *sizes[1:]
        filters = group * draw.choice(5, 32, 70, 144, 200), channels, *node["kernel_shape"]
        check(draw, shape, filters, group=group, **node)


@pytest.mark.parametrize("kernel", [1, 3])
def test_blocks_that_lie_wholly_in_the_padding(either_processor, small_blocks, kernel):
    check(Draw(0), (1, 64, 2, 30), (64, 64, kernel, kernel), pads=[7, 0, 6, 1])


@pytest.mark.parametrize("places", [49, 211, 1000])
@pytest.mark.parametrize(("depth", "count"), [(601, 128), (290, 330), (1200, 100)])
def test_panels_and_tiles_with_remainders(either_processor, places, depth, count):
    check(Draw(0), (1, depth, places), (count, depth, 1))


def test_depthwise_filters_of_any_geometry():
    for draw in draws(60):
        kernel, dilations = draw.whole(2, 1, 5), draw.whole(2, 1, 2)
        spans = (kernel - 1) * dilations
        pads = [draw.choice(span // 2, draw.integer(0, span + 1)) for span in [*spans, *spans]]
        channels, node = draw.choice(2, 17, 45), {"strides": draw.whole(2, 1, 3).tolist()}
        node |= {"pads": list(map(int, pads)), "dilations": dilations.tolist(), "group": channels}
        shape = draw.integer(1, 2), channels, *draw.whole(2, 9, 70).tolist()
        check(draw, shape, (channels, 1, *kernel), **node)


def test_a_nan_reaches_only_the_windows_that_hold_it():
    x, w = np.ones((1, 2, 20, 20), np.float32), np.ones((2, 1, 3, 3), np.float32)
    x[0, 0, -1, -1] = x[0, 1, 5, 0] = np.nan
    expected = np.zeros(x.shape, bool)
    expected[0, 0, -2:, -2:] = expected[0, 1, 4:7, :2] = True
    assert_same(np.isnan(compute("Conv", x, w, group=2, pads=[1] * 4)), expected)


def test_layers_between_convolutions_take_either_order(either_processor):
    draw, x = Draw(0), ix.input("x", "float32", [2, 3, 40, 36])
    y = op.conv(x, draw.array((64, 3, 3, 3)), pads=[1] * 4)
    for pool in (op.max_pool, op.average_pool, op.lp_pool):
        y = pool(op.leaky_relu(y), kernel_shape=[3, 3], strides=[2, 1], pads=[1] * 4)
        y = y[0] if isinstance(y, tuple) else y
        y = op.sigmoid(y) + op.conv(y, draw.array((64, 64, 1, 1)) / 16)
    model, feeds = ix.to_proto(ix.build({"y": y})), {"x": draw.array(x.shape)}
    result = ex.Session(model, "reference").run(feeds)["y"]
    assert_same(result, run_onnxruntime(model, feeds)[0], rtol=1e-4, atol=1e-3)
    assert result.flags.c_contiguous
