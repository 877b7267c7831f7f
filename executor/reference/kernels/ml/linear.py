"""Linear models and support vector machines."""

from collections.abc import Callable, Sequence
from itertools import combinations
from typing import TypeAlias

import numpy as np

from executor.reference.kernels.arguments import chosen
from executor.reference.kernels.ml import ml_kernel
from executor.reference.kernels.ml.scores import feature_rows, one_of, transformed, two_classes
from interchange.tensors import Array, DType

Floats: TypeAlias = Sequence[float] | None


@ml_kernel("LinearRegressor")
def linear_regressor(
    x: Array,
    *,
    coefficients: Floats,
    intercepts: Floats,
    targets: int,
    post_transform: str,
    float_type: DType,
) -> Array:
    scores = feature_rows(x) @ _matrix(coefficients, targets).T + (intercepts or 0)
    return transformed(scores, post_transform).astype(float_type)


@ml_kernel("LinearClassifier")
def linear_classifier(
    x: Array,
    *,
    coefficients: Sequence[float],
    intercepts: Floats,
    classlabels_ints: Sequence[int] | None,
    classlabels_strings: Sequence[str] | None,
    multi_class: int,  # how the model was fitted; post_transform holds the consequence
    post_transform: str,
    float_type: DType,
) -> tuple[Array, Array]:
    labels = one_of(classlabels_ints=classlabels_ints, classlabels_strings=classlabels_strings)
    rows = feature_rows(x)
    count = len(intercepts) if intercepts else len(coefficients) // rows.shape[1]
    scores = rows @ _matrix(coefficients, count).T + (intercepts or 0)
    if count == 1 and len(labels) == 2:
        winners = (scores[:, 0] > 0).astype(np.int64)
        scores = two_classes(scores[:, 0], is_probability=post_transform in ("NONE", "PROBIT"))
    elif count == len(labels):
        winners = scores.argmax(1)
    else:
        raise ValueError(f"there are coefficients for {count} classes, but {len(labels)} labels")
    return labels[winners], transformed(scores, post_transform).astype(float_type)


@ml_kernel("SVMRegressor", prepares=True)
def svm_regressor(
    _: Array | None,
    *,
    coefficients: Floats,
    support_vectors: Floats,
    n_supports: int,
    rho: Floats,
    kernel_type: str,
    kernel_params: Floats,
    one_class: int,
    post_transform: str,
    float_type: DType,
) -> Callable[[Array], Array]:
    weights = _matrix(coefficients, 1)
    features = _kernel_map(support_vectors, n_supports, kernel_type, kernel_params)

    def predict(x: Array) -> Array:
        scores = features(feature_rows(x)) @ weights.T + (rho or 0)
        if one_class:
            scores = np.where(scores > 0, 1.0, -1.0)
        return transformed(scores, post_transform).astype(float_type)

    return predict


@ml_kernel("SVMClassifier", prepares=True)
def svm_classifier(
    _: Array | None,
    *,
    coefficients: Floats,
    support_vectors: Floats,
    vectors_per_class: Sequence[int] | None,
    rho: Floats,
    prob_a: Floats,
    prob_b: Floats,
    kernel_type: str,
    kernel_params: Floats,
    classlabels_ints: Sequence[int] | None,
    classlabels_strings: Sequence[str] | None,
    post_transform: str,
    float_type: DType,
) -> Callable[[Array], tuple[Array, Array]]:
    labels = one_of(classlabels_ints=classlabels_ints, classlabels_strings=classlabels_strings)
    sizes = vectors_per_class or ()
    features = _kernel_map(support_vectors, sum(sizes), kernel_type, kernel_params)
    pairs = np.array([*combinations(range(len(labels)), 2)]).reshape(-1, 2)
    if sum(sizes):
        weights = _one_vs_one_weights(_matrix(coefficients, len(labels) - 1), sizes, pairs)
    else:
        weights = _matrix(coefficients, len(labels))

    def classify(x: Array) -> tuple[Array, Array]:
        ranking = scores = features(feature_rows(x)) @ weights.T + (rho or 0)
        if sum(sizes):
            winners = np.where(scores > 0, pairs[:, 0], pairs[:, 1])
            ranking = (winners[..., None] == np.arange(len(labels))).sum(1)
            if prob_a:
                odds = np.exp(scores * prob_a + prob_b)
                scores = _coupled(np.clip(1 / (1 + odds), 1e-7, 1 - 1e-7), pairs, len(labels))
            elif len(labels) == 2:
                scores = two_classes(scores[:, 0], is_probability=False)
        return labels[ranking.argmax(1)], transformed(scores, post_transform).astype(float_type)

    return classify


def _matrix(values: Floats, rows: int) -> Array:
    if not values or rows < 1 or len(values) % rows:
        raise ValueError(f"{len(values or ())} numbers do not fill a matrix of {rows} rows")
    return np.reshape(values, (rows, -1))


def _kernel_map(
    support_vectors: Floats, count: int, kernel_type: str, kernel_params: Floats
) -> Callable[[Array], Array]:
    """Maps rows to their kernel values. A model without support vectors is linear in the rows."""
    from scipy.spatial.distance import cdist

    if not count:
        return lambda rows: rows
    vectors = _matrix(support_vectors, count)
    gamma, offset, degree = kernel_params or (0, 0, 0)
    maps: dict[str, Callable[[Array], Array]] = {
        "LINEAR": lambda rows: rows @ vectors.T,
        "POLY": lambda rows: (gamma * rows @ vectors.T + offset) ** degree,
        "RBF": lambda rows: np.exp(-gamma * cdist(rows, vectors, "sqeuclidean")),
        "SIGMOID": lambda rows: np.tanh(gamma * rows @ vectors.T + offset),
    }
    return chosen("kernel_type", kernel_type, maps)


def _one_vs_one_weights(coefficients: Array, sizes: Sequence[int], pairs: Array) -> Array:
    """A row for each pair of classes, from LIBSVM's layout of one row for each opponent."""
    owners = np.repeat(np.arange(len(sizes)), sizes)
    first, second = pairs.T
    of_first = coefficients[second - 1] * (owners == first[:, None])
    return np.asarray(of_first + coefficients[first] * (owners == second[:, None]))


def _coupled(wins: Array, pairs: Array, count: int) -> Array:
    """Class probabilities from those of each pair, by method 2 of Wu, Lin and Weng (2004).

    LIBSVM stops their iteration early, and a model's probabilities are those of that stop.
    """
    beats = np.zeros((len(wins), count, count))
    beats[:, pairs[:, 0], pairs[:, 1]] = wins
    beats[:, pairs[:, 1], pairs[:, 0]] = 1 - wins
    q = np.eye(count) * (beats**2).sum(1)[:, None] - beats * beats.mT
    p = np.full((len(wins), count), 1 / count)
    for _ in range(100):
        unsettled = np.abs(_imbalance(q, p)).max(1) >= 0.005 / count
        if not unsettled.any():
            break
        for k in range(count):
            p[:, k] -= unsettled * _imbalance(q, p)[:, k] / q[:, k, k]
            p /= p.sum(1, keepdims=True)
    return p


def _imbalance(q: Array, p: Array) -> Array:
    """Zero where p minimises pᵀQp among the vectors that sum to 1."""
    slopes = np.einsum("nij,nj->ni", q, p)
    return np.asarray(slopes - (p * slopes).sum(1, keepdims=True))
