"""Resize and Upsample."""

import numpy as np
import pytest

import interchange as ix
from tests.support.draws import compute, draws, floats, ints
from tests.support.nodes import assert_same

COORDINATES = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
SCALES = [0.5, 0.6, 0.75, 1, 1.25, 1.7, 2, 3]
TOLERANCE = {"rtol": 1e-4, "atol": 1e-4}


def draw_target(draw, x):
    """The inputs scales and sizes, of which one is omitted."""
    if draw.flag():
        return None, ints(*x.shape[:2], *draw.whole(x.ndim - 2, 1, 12))
    return floats(1, 1, *(draw.choice(*SCALES) for _ in x.shape[2:])), None


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_interpolation_agrees_with_onnxruntime(mode):
    for draw in draws(120):
        x = draw.array((2, 2, *draw.whole(2 if mode == "cubic" else draw.integer(2, 3), 2, 8)))
        scales, sizes = draw_target(draw, x)
        coordinates = draw.choice(*COORDINATES, "half_pixel_symmetric")
        node = {"mode": mode, "coordinate_transformation_mode": coordinates, "opset": 19}
        node |= {"antialias": draw.flag(), "cubic_coeff_a": draw.choice(-0.5, -0.75)}
        if mode == "cubic" or node["antialias"]:
            node["exclude_outside"] = draw.flag()
        # onnxruntime may skip an axis that keeps its length, even if its scale is not 1.
        if scales is None or ((np.floor(scales * x.shape) != x.shape) | (scales == 1)).all():
            draw.check("Resize", x, None, scales, sizes, **node, **TOLERANCE)


def test_nearest_agrees_with_onnxruntime():
    for draw in draws(150):
        x = draw.array(
            (1, 2, *draw.whole(draw.integer(1, 3), 2, 6)), draw.choice("float32", "int32")
        )
        # Powers of two are exact in float32, so onnxruntime sees the same ties as we do.
        scales = floats(1, 1, *(draw.choice(0.5, 1, 2, 4) for _ in x.shape[2:]))
        opset = draw.choice(11, 13, 18, 19)
        coordinates = draw.choice(*COORDINATES, *["tf_half_pixel_for_nn"] * (opset == 11))
        node = {
            "coordinate_transformation_mode": coordinates,
            "nearest_mode": draw.choice(*ROUNDINGS),
        }
        draw.check("Resize", x, floats(), scales, opset=opset, **node)


def test_cropping_axes_and_aspect_ratio_agree_with_onnxruntime():
    for draw in draws(60):
        x, sizes = draw.array((1, 2, *draw.whole(2, 3, 7))), draw.whole(2, 8, 11)
        node = {"mode": draw.choice("linear", "cubic"), "axes": draw.choice([2, 3], [3, 2])}
        policy = draw.choice("stretch", "not_larger", "not_smaller")
        draw.check(
            "Resize", x, None, None, sizes, keep_aspect_ratio_policy=policy, **node, **TOLERANCE
        )
        roi = floats(*draw.rng.uniform(-0.3, 0.4, 2), *draw.rng.uniform(0.6, 1.3, 2))
        node |= {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0}
        draw.check("Resize", x, roi, None, sizes, **node, **TOLERANCE)


def test_old_versions_agree_with_onnxruntime():
    for draw in draws(60):
        x, mode = draw.array((1, 2, *draw.whole(2, 2, 7))), draw.choice("nearest", "linear")
        up = [1.0, 1.0, draw.choice(1.5, 2.0, 3.0), draw.choice(1.0, 1.25, 2.5)]
        draw.check("Upsample", x, opset=7, mode=mode, scales=up, **TOLERANCE)
        draw.check("Upsample", x, floats(*up), opset=9, mode=mode, **TOLERANCE)
        scales = floats(1, 1, draw.choice(*SCALES), draw.choice(0.5, 0.75, 2))
        draw.check("Resize", x, scales, opset=10, mode=mode, **TOLERANCE)


def test_a_scale_means_the_fraction_that_it_was_rounded_from():
    x = np.arange(10, dtype=np.float32)
    node = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    assert compute("Resize", x, None, floats(0.7), **node).shape == (7,)
    assert_same(compute("Resize", x, None, floats(0.6), **node), floats(0, 1, 3, 5, 6, 8))


@pytest.mark.parametrize("x", [ints(2**62 + 1, 3), np.array(["a", "b"], object), ints(1, 0) > 0])
def test_nearest_only_moves_elements(x):
    assert_same(compute("Resize", x, None, floats(2)), x.repeat(2))


def test_integers_are_rounded_and_saturate():
    x = np.array([0, 0, 255, 255], np.uint8)
    exact = compute("Resize", x.astype(np.float64), None, floats(2), mode="cubic")
    assert exact.min() < 0
    expected = np.rint(exact).clip(0, 255).astype(np.uint8)
    assert_same(compute("Resize", x, None, floats(2), mode="cubic"), expected)


def test_the_aspect_ratio_is_kept_on_negative_axes():
    node = {"axes": [-2, -1], "keep_aspect_ratio_policy": "not_larger"}
    assert compute("Resize", np.ones((1, 3, 4)), None, None, ints(8, 8), **node).shape == (1, 6, 8)


def test_empty_tensors():
    assert compute("Resize", np.zeros((0, 3)), None, floats(1, 2), mode="linear").shape == (0, 6)
    assert compute("Resize", np.zeros((2, 3)), None, floats(1, 0.1)).shape == (2, 0)


@pytest.mark.parametrize(
    ("inputs", "node", "message"),
    [
        ((floats(2), ints(4)), {}, "exactly one of scales and sizes"),
        ((floats(-1),), {}, "scales must be positive"),
        ((floats(2),), {"mode": "area"}, "mode must be one of"),
        (
            (floats(2),),
            {"coordinate_transformation_mode": "tf_crop_and_resize"},
            "needs the input roi",
        ),
    ],
)
def test_resize_refuses(inputs, node, message):
    with pytest.raises(ix.Error, match=message):
        compute("Resize", floats(1, 2), None, *inputs, **node)


@pytest.mark.peers
def test_resize_agrees_with_pytorch():
    import torch

    for draw in draws(200):
        rank, name = draw.choice((1, "linear"), (2, "bilinear"), (3, "trilinear"), (2, "bicubic"))
        x, sizes = draw.array((2, 2, *draw.whole(rank, 1, 9)), "float64"), draw.whole(rank, 2, 12)
        antialias = rank == 2 and draw.flag()
        corners = not antialias and draw.flag()
        given = {"mode": name, "align_corners": bool(corners), "antialias": bool(antialias)}
        expected = torch.nn.functional.interpolate(torch.tensor(x), sizes.tolist(), **given)
        node = {"coordinate_transformation_mode": "align_corners" if corners else "half_pixel"}
        if antialias:
            node |= {"antialias": 1, "exclude_outside": 1, "cubic_coeff_a": -0.5}
        mode, axes = "cubic" if name == "bicubic" else "linear", list(range(2, x.ndim))
        actual = compute("Resize", x, None, None, sizes, mode=mode, axes=axes, **node)
        assert_same(actual, expected.numpy(), rtol=1e-9, atol=1e-9)


def test_the_largest_integer_does_not_wrap():
    largest = 2**63 - 1
    y = compute("Resize", ints(largest, largest), None, floats(2), mode="linear")
    assert y.min() >= largest - 1024
