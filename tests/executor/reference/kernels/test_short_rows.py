"""Copies and broadcasts on arrays with short rows."""

import numpy as np
import pytest

from executor.reference.kernels.short_rows import broadcast_into, copy_into


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "bool", "object"])
@pytest.mark.parametrize(
    "view",
    [np.s_[:], np.s_[::-1, 1:, 2:9], np.s_[:, :, ::2], np.s_[:, :, ::-1], np.s_[:, :, :1], 0],
)
def test_a_copy_fills_its_target_and_nothing_around_it(dtype, view):
    source = np.random.default_rng(0).integers(0, 99, (70, 71, 13)).astype(dtype)[view]
    padded = np.zeros([size + 2 for size in source.shape], dtype)
    copy_into(padded[(slice(1, -1),) * source.ndim], source)
    np.testing.assert_array_equal(padded, np.pad(source, 1))


def test_a_broadcast_leaves_the_buffer_of_numpy_as_it_was():
    image, bias = np.ones((100, 28, 28)), np.arange(100.0).reshape(-1, 1, 1)
    expected, size = bias - image, np.getbufsize()
    np.testing.assert_array_equal(broadcast_into(image, np.subtract, bias, image), expected)
    assert np.getbufsize() == size
