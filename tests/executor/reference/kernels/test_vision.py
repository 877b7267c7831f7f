"""Regions of interest, the choice among boxes, and image files."""

import io

import numpy as np
import pytest
from PIL import Image

import interchange as ix
from tests.support.draws import compute, draws, floats, ints
from tests.support.nodes import assert_same

TOLERANCE = {"rtol": 1e-4, "atol": 1e-4}


def draw_boxes(draw, count):
    corners = draw.rng.uniform(-2, 9, (count, 2))
    return np.hstack([corners, corners + draw.rng.uniform(0.1, 8, (count, 2))]).astype(np.float32)


def test_region_pools_agree_with_onnxruntime():
    for draw in draws(50):
        x, boxes, images = draw.array((2, 2, 8, 9)), draw_boxes(draw, 3), draw.whole(3, 0, 1)
        (height, width), scale = draw.whole(2, 1, 3).tolist(), draw.choice(1.0, 0.5)
        node = {"mode": draw.choice("avg", "max"), "sampling_ratio": draw.integer(0, 2)}
        node |= {"output_height": height, "output_width": width, "opset": draw.choice(10, 16)}
        if node["opset"] > 10:
            node["coordinate_transformation_mode"] = draw.choice("half_pixel", "output_half_pixel")
        draw.check("RoiAlign", x, boxes, images, spatial_scale=scale, **node, **TOLERANCE)
        rois = np.column_stack([images, boxes]).astype(np.float32)
        draw.check("MaxRoiPool", x, rois, pooled_shape=[height, width], spatial_scale=scale)


def test_roi_align_takes_no_regions_and_refuses_a_missing_image():
    x = np.ones((1, 2, 3, 3), np.float32)
    assert compute("RoiAlign", x, floats().reshape(0, 4), ints()).shape == (0, 2, 1, 1)
    with pytest.raises(ix.Error, match="batch index -1 is out of range"):
        compute("RoiAlign", x, floats([0, 0, 1, 1]), ints(-1))


def test_non_max_suppression_agrees_with_onnxruntime():
    for draw in draws(50):
        boxes, scores = (
            np.abs(draw_boxes(draw, 24)).reshape(2, 12, 4),
            draw.whole((2, 2, 12), dtype="float32"),
        )
        limits = (
            ints(draw.integer(0, 9)),
            floats(draw.choice(0, 0.2, 0.5)),
            floats(draw.choice(0, -1)),
        )
        given = limits[: draw.integer(0, 3)]
        draw.check("NonMaxSuppression", boxes, scores, *given, center_point_box=draw.flag())


def encoded(pixels, kind):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind)
    return np.frombuffer(file.getvalue(), np.uint8)


@pytest.mark.parametrize("kind", ["PNG", "BMP", "TIFF", "PPM"])
def test_image_decoder_restores_pixels(kind):
    pixels = next(draws(1)).whole((3, 4, 3), 0, 255, "uint8")
    stream = encoded(pixels, kind)
    assert_same(compute("ImageDecoder", stream, opset=20), pixels)
    assert_same(compute("ImageDecoder", stream, opset=20, pixel_format="BGR"), pixels[..., ::-1])


def test_image_decoder_scales_sixteen_bits():
    stream = encoded(np.array([[0, 0x8000, 0xFFFF]], np.uint16), "PNG")
    grey = compute("ImageDecoder", stream, opset=20, pixel_format="Grayscale")
    assert_same(grey, np.array([[[0], [128], [255]]], np.uint8))


def test_a_damaged_image_decodes_to_an_empty_one():
    stream = encoded(np.zeros((9, 9, 3), np.uint8), "PNG")
    for size in (0, 5, 45):
        assert compute("ImageDecoder", stream[:size], opset=20).shape == (0, 0, 3)
