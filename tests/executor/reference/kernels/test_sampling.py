"""GridSample and AffineGrid."""

import pytest

from tests.support.draws import compute, draws, floats, ints
from tests.support.nodes import assert_same

TOLERANCE = {"rtol": 1e-4, "atol": 1e-4}


def draw_sampling(draw, dtype):
    mode = draw.choice("nearest", "linear", "cubic")
    rank = 2 if mode == "cubic" else draw.integer(2, 3)
    x = draw.array((2, 2, *draw.whole(rank, 2, 5)), dtype)
    grid = draw.array((2, *draw.whole(rank, 1, 4), rank), dtype) / 2
    padding = draw.choice("zeros", "border", "reflection")
    return x, grid, {"mode": mode, "padding_mode": padding, "align_corners": draw.flag()}


def test_grid_sample_agrees_with_onnxruntime():
    for draw in draws(80):
        x, grid, node = draw_sampling(draw, "float32")
        if node["mode"] == "cubic":
            grid = grid.clip(-1, 1)  # Further out, onnxruntime differs from PyTorch.
        draw.check("GridSample", x, grid, opset=draw.choice(20, 22), **node, **TOLERANCE)
        if x.ndim == 4:
            node["mode"] = node["mode"] if node["mode"] == "nearest" else f"bi{node['mode']}"
            draw.check("GridSample", x, grid, opset=16, **node, **TOLERANCE)


def test_grid_sample_in_one_dimension_and_on_integers():
    grid, node = floats([[-1], [0.25], [1], [9]]), {"opset": 20, "align_corners": 1}
    y = compute("GridSample", floats([[0, 4, 8]]), grid, **node)
    assert_same(y, floats([[0, 5, 8, 0]]))
    y = compute("GridSample", ints([[2**62 + 1, 4, 8]]), grid, mode="nearest", **node)
    assert_same(y, ints([[2**62 + 1, 4, 8, 0]]))


def test_affine_grid_agrees_with_onnxruntime():
    for draw in draws(15):
        rank = draw.integer(2, 3)
        theta, size = draw.array((2, rank, rank + 1)), ints(2, 1, *draw.whole(rank, 2, 4))
        draw.check("AffineGrid", theta, size, opset=20, align_corners=draw.flag(), **TOLERANCE)


@pytest.mark.peers
def test_grids_agree_with_pytorch():
    import torch
    from torch.nn import functional

    for draw in draws(150):
        x, grid, node = draw_sampling(draw, "float64")
        mode = node["mode"] if node["mode"] == "nearest" else f"bi{node['mode']}"
        corners = bool(node["align_corners"])
        tensors = torch.tensor(x), torch.tensor(grid)
        expected = functional.grid_sample(*tensors, mode, node["padding_mode"], corners)
        assert_same(compute("GridSample", x, grid, opset=20, **node), expected.numpy(), atol=1e-9)
        theta = draw.array((2, x.ndim - 2, x.ndim - 1), "float64")
        expected = functional.affine_grid(torch.tensor(theta), x.shape, corners)
        y = compute("AffineGrid", theta, ints(*x.shape), opset=20, align_corners=int(corners))
        assert_same(y, expected.numpy(), atol=1e-9)
