"""Random sliding windows, and a convolution written straight from its definition."""

import numpy as np


def draw_window(draw, rank, *, same=True, dilations=True):
    """Spatial sizes, and the attributes of a window that fits them and whose pads are shorter."""
    kernel = draw.whole(rank, 1, 3)
    node = {"kernel_shape": kernel.tolist()}
    if draw.flag():
        node["strides"] = draw.whole(rank, 1, 3).tolist()
    padding = draw.choice("none", "pads", "pads", *["VALID", "SAME_UPPER", "SAME_LOWER"] * same)
    if padding == "pads":
        node["pads"] = [draw.integer(0, size - 1) for size in [*kernel, *kernel]]
    elif padding != "none":
        node["auto_pad"] = padding
    # onnxruntime is wrong, or refuses, where SAME padding meets dilation.
    if dilations and "SAME" not in padding and draw.flag():
        node["dilations"] = draw.whole(rank, 1, 2).tolist()
    spans = (kernel - 1) * node.get("dilations", 1) + 1
    return (spans + draw.whole(rank, 0, 8 // rank)).tolist(), node


def direct_conv(x, w, *, group=1, strides=1, dilations=1, pads=None, kernel_shape=None):
    """A convolution in float64, one product at a time."""
    rank = x.ndim - 2
    widths = np.reshape(pads or [0] * 2 * rank, (2, rank)).T.tolist()
    x = np.pad(x.astype(np.float64), [(0, 0), (0, 0), *widths])
    counts = (x.shape[2:] - (np.array(w.shape[2:]) - 1) * dilations - 1) // strides + 1
    x = x.reshape(len(x), group, w.shape[1], *x.shape[2:])
    w = w.reshape(group, -1, *w.shape[1:]).astype(np.float64)
    y = np.zeros((len(x), *w.shape[:2], *counts))
    for place in np.ndindex(*counts):
        for tap in np.ndindex(w.shape[3:]):
            source = np.multiply(place, strides) + np.multiply(tap, dilations)
            y[..., *place] += (x[:, :, None, :, *source] * w[..., *tap]).sum(-1)
    return y.reshape(len(x), group * w.shape[1], *counts)
