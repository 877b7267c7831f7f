"""Experimental operators that onnx dropped. onnxruntime runs them only in opsets before 10."""

from collections.abc import Callable, Sequence

import numpy as np

from interchange.builder import op
from interchange.builder.value import Value


def _affine(x: Value, *, alpha: float, beta: float) -> Value:
    return op.add(op.mul(x, alpha), beta)


def _image_scaler(x: Value, *, scale: float, bias: Sequence[float]) -> Value:
    return op.add(op.mul(x, scale), np.array(bias or [0], x.dtype)[:, None, None])


RETIRED: dict[str, Callable[..., Value]] = {
    "Affine": _affine,
    "ImageScaler": _image_scaler,
    "ParametricSoftplus": lambda x, *, alpha, beta: op.mul(op.softplus(op.mul(x, beta)), alpha),
    "ScaledTanh": lambda x, *, alpha, beta: op.mul(op.tanh(op.mul(x, beta)), alpha),
}
