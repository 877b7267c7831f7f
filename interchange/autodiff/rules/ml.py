"""The linear models and the scaling of `ai.onnx.ml`, differentiated as standard operators."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from interchange.autodiff.axes import flat, required_rank
from interchange.autodiff.dtypes import SINGLE, converted
from interchange.autodiff.registry import Gradients, decomposition, discrete
from interchange.builder import op
from interchange.builder.value import Value
from interchange.errors import BuildError
from interchange.operators import ML
from interchange.tensors import Array

Floats: TypeAlias = Sequence[float] | None

ml = partial(decomposition, domain=ML)
discrete("Binarizer", domain=ML)

_TRANSFORMS: dict[str, Callable[[Value], Value]] = {
    "NONE": lambda scores: scores,
    "LOGISTIC": op.sigmoid,
    "SOFTMAX": op.softmax,
}


def _rows(x: Value) -> Value:
    """A vector is one sample."""
    return op.unsqueeze(x, [0]) if required_rank(x) == 1 else x


def _numbers(values: Sequence[float]) -> Array:
    return np.array(values, SINGLE).squeeze()


@ml("Scaler")
def scaler(x: Value, *, offset: Floats, scale: Floats) -> Value:
    return (converted(x, SINGLE) - _numbers(offset or [0])) * _numbers(scale or [1])


@ml("Normalizer")
def normalizer(x: Value, *, norm: str) -> Value:
    x = converted(x, SINGLE)
    size = {"MAX": op.reduce_max, "L1": op.reduce_l1, "L2": op.reduce_l2}[norm](x, [-1])
    return x / op.where(op.equal(size, 0), 1, size)


@ml("Imputer")
def imputer(x: Value, *, replaced_value_float: float, imputed_value_floats: Floats) -> Value:
    missing = op.is_nan(x) if np.isnan(replaced_value_float) else op.equal(x, replaced_value_float)
    return op.where(missing, _numbers(imputed_value_floats or [0]).astype(x.dtype), x)


@ml("ArrayFeatureExtractor")
def array_feature_extractor(x: Value, indices: Value) -> Value:
    return op.gather(_rows(x), flat(indices), axis=-1)


def _scores(x: Value, coefficients: Sequence[float], intercepts: Floats, count: int) -> Value:
    weights = np.array(coefficients, SINGLE).reshape(count, -1).T
    return converted(_rows(x), SINGLE) @ weights + _numbers(intercepts or [0])


def _transformed(scores: Value, post_transform: str) -> Value:
    if post_transform not in _TRANSFORMS:
        raise BuildError(f"there is no gradient rule for the post_transform {post_transform}.")
    return _TRANSFORMS[post_transform](scores)


@ml("LinearRegressor")
def linear_regressor(
    x: Value,
    *,
    coefficients: Sequence[float],
    intercepts: Floats,
    targets: int,
    post_transform: str,
) -> Value:
    return _transformed(_scores(x, coefficients, intercepts, targets), post_transform)


@ml("LinearClassifier")
def linear_classifier(
    x: Value,
    *,
    coefficients: Sequence[float],
    intercepts: Floats,
    classlabels_ints: Sequence[int] | None,
    classlabels_strings: Sequence[str] | None,
    multi_class: int,  # how the model was fitted; post_transform holds the consequence
    post_transform: str,
) -> Gradients:
    if not intercepts:
        raise BuildError("there is no gradient rule for this operator without intercepts.")
    scores = _scores(x, coefficients, intercepts, len(intercepts))
    if len(intercepts) == 1 and len(classlabels_ints or classlabels_strings or ()) == 2:
        scores = op.concat(1 - scores if post_transform == "NONE" else -scores, scores, axis=1)
    return None, _transformed(scores, post_transform)
