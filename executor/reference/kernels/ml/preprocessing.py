"""Scaling, filling and selecting numeric features."""

from collections.abc import Sequence

import numpy as np

from executor.reference.kernels.arguments import chosen
from executor.reference.kernels.ml import ml_kernel
from executor.reference.kernels.ml.scores import one_of
from interchange.tensors import Array, DType


@ml_kernel("ArrayFeatureExtractor")
def array_feature_extractor(x: Array, indices: Array) -> Array:
    if ((indices < 0) | (indices >= x.shape[-1])).any():
        raise ValueError(f"an index is outside the {x.shape[-1]} features")
    return np.atleast_2d(x)[..., indices.ravel()]


@ml_kernel("Binarizer")
def binarizer(x: Array, *, threshold: float) -> Array:
    return (x > threshold).astype(x.dtype)


@ml_kernel("FeatureVectorizer")
def feature_vectorizer(
    *inputs: Array, inputdimensions: Sequence[int] | None, float_type: DType
) -> Array:
    blocks = [x.reshape(len(x), np.prod(x.shape[1:])) for x in map(np.atleast_2d, inputs)]
    widths = inputdimensions or [block.shape[1] for block in blocks]
    if len(widths) != len(blocks):
        raise ValueError(f"inputdimensions has {len(widths)} sizes for {len(blocks)} inputs")
    fitted = [
        np.pad(block[:, :width], [(0, 0), (0, max(0, width - block.shape[1]))])
        for block, width in zip(blocks, widths, strict=True)
    ]
    return np.concatenate(fitted, axis=1).astype(float_type)


@ml_kernel("Imputer")
def imputer(
    x: Array,
    *,
    imputed_value_floats: Sequence[float] | None,
    imputed_value_int64s: Sequence[int] | None,
    replaced_value_float: float,
    replaced_value_int64: int,
) -> Array:
    fill = one_of(
        imputed_value_floats=imputed_value_floats, imputed_value_int64s=imputed_value_int64s
    )
    replaced = replaced_value_float if imputed_value_floats else replaced_value_int64
    missing = np.isnan(x) if np.isnan(replaced) else x == replaced
    return np.where(missing, _per_feature(fill, x).astype(x.dtype), x)


@ml_kernel("Normalizer")
def normalizer(x: Array, *, norm: str, float_type: DType) -> Array:
    x = x.astype(np.float64)
    norms = {
        "MAX": lambda: x.max(-1, keepdims=True),
        "L1": lambda: np.abs(x).sum(-1, keepdims=True),
        "L2": lambda: np.sqrt(np.square(x).sum(-1, keepdims=True)),
    }
    divisor = chosen("norm", norm, norms)()
    return np.asarray(x / np.where(divisor == 0, 1, divisor), float_type)


@ml_kernel("Scaler")
def scaler(
    x: Array, *, offset: Sequence[float] | None, scale: Sequence[float] | None, float_type: DType
) -> Array:
    # Trees compare these results with thresholds, so float32 input is rounded at each step.
    working = np.result_type(x.dtype if x.dtype.kind == "f" else float_type, float_type)
    shift, factor = (_per_feature(np.array(v, working), x) for v in (offset or [0], scale or [1]))
    return np.asarray((x.astype(working) - shift) * factor, float_type)


def _per_feature(values: Array, x: Array) -> Array:
    if len(values) == 1:
        return values.reshape(())
    if x.shape[-1:] != values.shape:
        raise ValueError(f"{len(values)} values are neither one for all features nor one for each")
    return values
