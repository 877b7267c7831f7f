"""Networks of the sizes that run on phones, with random weights."""

import numpy as np
import onnx_ir as ir

import interchange as ix
from interchange import nn

# MobileNetV2 (Sandler et al. 2018, table 2): expansion, channels, blocks, first stride.
_STAGES = (
    *((1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2)),
    *((6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)),
)


def _convolved(x: ix.Value, channels: int, size: int, stride: int = 1, groups: int = 1) -> ix.Value:
    layer = nn.Conv2d(x.shape[1], channels, size, stride, size // 2, groups=groups)
    nn.init.kaiming_normal_(layer.weight)
    return layer(x)


def mobilenet() -> tuple[ir.Model, dict[str, np.ndarray]]:
    """As exporters write it, with its normalisations folded in."""
    x = _convolved(ix.input("x", "float32", ["batch", 3, 224, 224]), 32, 3, 2).clamp(0, 6)
    for expansion, channels, blocks, first in _STAGES:
        for stride in (first, *[1] * (blocks - 1)):
            width = x.shape[1] * expansion
            y = x if expansion == 1 else _convolved(x, width, 1).clamp(0, 6)
            y = _convolved(_convolved(y, width, 3, stride, width).clamp(0, 6), channels, 1)
            x = x + y if y.shape == x.shape else y
    logits = nn.Linear(1280, 1000)(_convolved(x, 1280, 1).clamp(0, 6).mean([2, 3]))
    return ix.build({"logits": logits}), _noise(1, 3, 224, 224)


def text_recogniser() -> tuple[ir.Model, dict[str, np.ndarray]]:
    """Convolutions and two bidirectional LSTMs over a line of text, after Shi et al. 2015."""
    x = ix.input("x", "float32", ["batch", 1, 32, "width"])
    for channels, pool in (32, (2, 2)), (64, (2, 2)), (128, (2, 1)), (128, (4, 1)):
        x = ix.max_pool2d(_convolved(x, channels, 3).relu(), pool)
    states = nn.LSTM(128, 128, 2, bidirectional=True)(x.squeeze(2).permute(2, 0, 1))[0]
    return ix.build({"scores": nn.Linear(256, 96)(states).softmax(-1)}), _noise(1, 1, 32, 320)


def _noise(*shape: int) -> dict[str, np.ndarray]:
    return {"x": np.random.default_rng(0).standard_normal(shape, np.float32)}
