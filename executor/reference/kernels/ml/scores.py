"""What the classifiers and regressors share: rows of features in, transformed scores out."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from executor.reference.kernels.arguments import chosen
from interchange.errors import listing
from interchange.tensors import Array


def feature_rows(x: Array) -> Array:
    """The input as a float64 matrix. A vector is one sample."""
    if x.ndim not in (1, 2):
        raise ValueError(f"the input must be [samples, features], not of rank {x.ndim}")
    return np.atleast_2d(x).astype(np.float64)


def one_of(**lists: Sequence[Any] | Array | None) -> Array:
    """As an array, the only one of some alternative attributes that is given."""
    given = [values for values in lists.values() if values is not None and len(values)]
    if len(given) != 1:
        raise ValueError(f"exactly one of the attributes {listing(lists)} is required")
    values = given[0]
    if isinstance(values, np.ndarray):
        return values
    return np.array(values, {str: object, int: np.int64, float: np.float32}[type(values[0])])


def transformed(scores: Array, post_transform: str) -> Array:
    from scipy import special

    transforms: dict[str, Callable[[Array], Array]] = {
        "NONE": lambda scores: scores,
        "LOGISTIC": special.expit,
        "PROBIT": special.ndtri,
        "SOFTMAX": lambda scores: _softmax(scores, np.ones_like(scores, bool)),
        # Scores of zero keep a probability of zero.
        "SOFTMAX_ZERO": lambda scores: _softmax(scores, np.abs(scores) > 1e-7),
    }
    return np.asarray(chosen("post_transform", post_transform, transforms)(scores))


def _softmax(scores: Array, counted: Array) -> Array:
    top = scores.max(1, keepdims=True, where=counted, initial=-np.inf)
    weights = np.where(counted, np.exp(scores - top), 0)
    return np.asarray(weights / weights.sum(1, keepdims=True))


def two_classes(score: Array, *, is_probability: bool) -> Array:
    """Both columns of a binary classifier that scores only its positive class."""
    return np.stack([1 - score if is_probability else -score, score], axis=1)
