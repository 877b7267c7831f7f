"""Regions of interest, the choice among boxes, and image files."""

import io
from math import ceil, floor

import numpy as np

from executor.reference.kernels.arguments import allocate, chosen
from executor.reference.kernels.numerics import computes_wide
from executor.reference.registry import kernel
from interchange.extras import require
from interchange.limits import check_deadline, check_tensor_size
from interchange.tensors import Array

_IMAGE_FORMATS = ("BMP", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP")


@kernel("RoiAlign", since=10)
@computes_wide
def roi_align(
    x: Array,
    rois: Array,
    batch_indices: Array,
    *,
    coordinate_transformation_mode: str = "output_half_pixel",
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
) -> Array:
    shifts = {"half_pixel": 0.5, "output_half_pixel": 0.0}
    shift = chosen("coordinate_transformation_mode", coordinate_transformation_mode, shifts)
    averages = chosen("mode", mode, {"avg": True, "max": False})
    if x.ndim != 4 or batch_indices.ndim != 1 or rois.shape != (len(batch_indices), 4):
        raise ValueError("the shapes must be X [N,C,H,W], rois [R,4] and batch_indices [R]")
    y = allocate((len(rois), x.shape[1], output_height, output_width), x.dtype, 0)
    for result, box, index in zip(y, rois * spatial_scale - shift, batch_indices, strict=True):
        check_deadline()
        image = _image(x, index)
        width, height = box[2:] - box[:2] if shift else np.maximum(box[2:] - box[:2], 1)
        rows, row_weights = _roi_samples(box[1], height, output_height, sampling_ratio, x.shape[2])
        cols, col_weights = _roi_samples(box[0], width, output_width, sampling_ratio, x.shape[3])
        if rows.size and cols.size:
            check_tensor_size((len(image), rows.size, cols.size), x.dtype)
            # The axes: channel, then bin, sample and neighbour for the rows and for the columns.
            terms = image[:, rows][..., cols] * np.multiply.outer(row_weights, col_weights)
            if averages:
                result[:] = terms.sum((2, 3, 5, 6)) / (rows.shape[1] * cols.shape[1])
            else:
                # The node tests and the runtimes take the largest weighted neighbour.
                result[:] = terms.max((2, 3, 5, 6))
    return y


def _image(x: Array, index: int) -> Array:
    if not 0 <= index < len(x):
        raise ValueError(f"the batch index {index} is out of range for {len(x)} images")
    return np.asarray(x[index])


def _roi_samples(
    start: np.floating, length: np.floating, bins: int, ratio: int, size: int
) -> tuple[Array, Array]:
    """Indices and weights along one axis, both [bins, samples in a bin, 2 neighbours]."""
    step = length / bins
    count = ratio if ratio > 0 else max(ceil(step), 0)
    check_tensor_size((bins, count, 2), np.float64)
    within = (np.arange(count, dtype=start.dtype) + 0.5) * step / count
    places = start + np.arange(bins, dtype=start.dtype)[:, None] * step + within
    inside = (places >= -1) & (places <= size)
    places = places.clip(0, size - 1)
    low = np.floor(places)
    indices = np.stack([low, np.minimum(low + 1, size - 1)], -1).astype(np.intp)
    return indices, np.stack([1 - (places - low), places - low], -1) * inside[..., None]


@kernel("MaxRoiPool")
@computes_wide
def max_roi_pool(
    x: Array, rois: Array, *, pooled_shape: tuple[int, ...], spatial_scale: float
) -> Array:
    if x.ndim != 4 or rois.shape[1:] != (5,) or len(pooled_shape) != 2:
        raise ValueError("the shapes must be X [N,C,H,W] and rois [R,5], with two pooled sizes")
    y = allocate((len(rois), x.shape[1], *pooled_shape), x.dtype, 0)
    for result, roi in zip(y, rois, strict=True):
        check_deadline()
        image = _image(x, int(roi[0]))
        scaled = roi[1:] * spatial_scale
        left, top, right, bottom = map(int, scaled + np.copysign(0.5, scaled))
        for i, rows in enumerate(_roi_bins(top, bottom, pooled_shape[0])):
            for j, columns in enumerate(_roi_bins(left, right, pooled_shape[1])):
                if (region := image[:, rows, columns]).size:
                    result[:, i, j] = region.max((1, 2))
    return y


def _roi_bins(first: int, last: int, count: int) -> list[slice]:
    # float32, as in Fast R-CNN, whose trained models expect its rounding at the edges of bins.
    step = np.float32(max(last - first + 1, 1)) / count
    edges = ((floor(i * step), ceil((i + 1) * step)) for i in range(count))
    return [slice(max(first + start, 0), max(first + stop, 0)) for start, stop in edges]


@kernel("NonMaxSuppression", since=10)
def non_max_suppression(
    boxes: Array,
    scores: Array,
    max_output_boxes_per_class: Array | None = None,
    iou_threshold: Array | None = None,
    score_threshold: Array | None = None,
    *,
    center_point_box: int,
) -> Array:
    if scores.ndim != 3 or boxes.shape != (len(scores), scores.shape[2], 4):
        raise ValueError("the shapes must be boxes [N,B,4] and scores [N,classes,B]")
    most = 0 if max_output_boxes_per_class is None else max_output_boxes_per_class.item()
    overlap = 0.0 if iou_threshold is None else iou_threshold.item()
    if not 0 <= overlap <= 1:
        raise ValueError(f"iou_threshold must lie between 0 and 1, not {overlap}")
    first, second = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    lows, highs = np.minimum(first, second), np.maximum(first, second)
    selected = []
    for batch, label in np.ndindex(scores.shape[:2]):
        order = np.argsort(-scores[batch, label], kind="stable")
        if score_threshold is not None:
            order = order[scores[batch, label, order] > score_threshold.item()]
        kept = _suppress(lows[batch], highs[batch], order, most, overlap)
        selected += [(batch, label, box) for box in kept]
    return np.array(selected, np.int64).reshape(-1, 3)


def _suppress(lows: Array, highs: Array, order: Array, most: int, overlap: float) -> list[int]:
    areas = (highs - lows).prod(1)
    kept: list[int] = []
    while order.size and len(kept) < most:
        check_deadline()
        best, order = order[0], order[1:]
        kept.append(best)
        sides = np.minimum(highs[order], highs[best]) - np.maximum(lows[order], lows[best])
        shared = np.maximum(sides, 0).prod(1)
        order = order[~(shared / (areas[order] + areas[best] - shared) > overlap)]
    return kept


@kernel("ImageDecoder", since=20)
def image_decoder(stream: Array, *, pixel_format: str) -> Array:
    mode = chosen("pixel_format", pixel_format, {"RGB": "RGB", "BGR": "RGB", "Grayscale": "L"})
    images = require("PIL.Image", "image")
    try:
        with images.open(io.BytesIO(stream.tobytes()), formats=_IMAGE_FORMATS) as image:
            check_tensor_size((image.height, image.width, len(mode)), np.uint8)
            if image.mode.startswith("I"):  # Pillow would clip 16-bit grey, not scale it.
                image = images.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            pixels = np.atleast_3d(np.asarray(image.convert(mode)))
    except (OSError, SyntaxError, ValueError):
        # The specification asks for an empty matrix, not for an error.
        return np.empty((0, 0, len(mode)), np.uint8)
    return pixels[..., ::-1] if pixel_format == "BGR" else pixels
