"""The linear models and the scaling of `ai.onnx.ml`, differentiated as standard operators."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from interchange.autodiff.axes import flat, required_rank
from interchange.autodiff.dtypes import SINGLE, converted
from interchange.autodiff.masking import nonzero
from interchange.autodiff.registry import Gradients, decomposition, discrete
from interchange.builder import op
from interchange.builder.sizes import size_of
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
    "SOFTMAX_ZERO": lambda scores: op.softmax(op.where(op.abs(scores) > 1e-7, scores, -np.inf)),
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
    return x / nonzero(size)


@ml("Imputer")
def imputer(x: Value, *, replaced_value_float: float, imputed_value_floats: Floats) -> Value:
    missing = op.is_nan(x) if np.isnan(replaced_value_float) else op.equal(x, replaced_value_float)
    return op.where(missing, _numbers(imputed_value_floats or [0]).astype(x.dtype), x)


@ml("ArrayFeatureExtractor")
def array_feature_extractor(x: Value, indices: Value) -> Value:
    return op.gather(_rows(x), flat(indices), axis=-1)


@ml("FeatureVectorizer")
def feature_vectorizer(*inputs: Value, inputdimensions: Sequence[int] | None) -> Value:
    def fitted(block: Value, width: int) -> Value:
        return op.slice(op.pad(block, [0, 0, 0, width]), [0], [width], [1])

    blocks = [op.flatten(converted(_rows(x), SINGLE)) for x in inputs]
    return op.concat(*(map(fitted, blocks, inputdimensions) if inputdimensions else blocks), axis=1)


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
    classes, features = len(classlabels_ints or classlabels_strings or ()), size_of(x, -1)
    if not intercepts and classes == 2 and not isinstance(features, int):
        raise BuildError("without intercepts, its gradient needs a declared number of features.")
    count = len(coefficients) // features if isinstance(features, int) else len(intercepts or ())
    scores = _scores(x, coefficients, intercepts, count or classes)
    if count == 1 and classes == 2:
        scores = op.concat(1 - scores if post_transform == "NONE" else -scores, scores, axis=1)
    return None, _transformed(scores, post_transform)


@ml("SVMRegressor")
def svm_regressor(
    x: Value,
    *,
    coefficients: Sequence[float],
    support_vectors: Sequence[float],
    n_supports: int,
    rho: Floats,
    kernel_type: str,
    kernel_params: Floats,
    one_class: int,
    post_transform: str,
) -> Value:
    if n_supports:
        gamma, offset, degree = kernel_params or (0, 0, 0)
        x, vectors = converted(_rows(x), SINGLE), _numbers(support_vectors).reshape(n_supports, -1)
        distances = op.reduce_sum_square(op.unsqueeze(x, [1]) - vectors, [2], keepdims=0)
        products = x @ vectors.T
        x = {
            "LINEAR": products,
            "POLY": op.pow(products * gamma + offset, degree),
            "RBF": op.exp(distances * -gamma),
            "SIGMOID": op.tanh(products * gamma + offset),
        }[kernel_type]
    scores = _scores(x, coefficients, rho, 1)
    return _transformed(op.sign(scores) if one_class else scores, post_transform)
