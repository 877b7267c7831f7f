"""Gradients of the linear models and the scaling of ai.onnx.ml."""

from functools import partial

import numpy as np
import pytest

import interchange as ix
from tests.support import gradient_cases
from tests.support.gradient_cases import each_case, normal

case = partial(gradient_cases.case, domain="ai.onnx.ml", opset=1, ranked=[0])
X = normal(4, 3)


def numbers(count):
    return normal(count).tolist()


def classifier(rows, classes, transform):
    weights = {"coefficients": numbers(3 * rows), "intercepts": numbers(rows)}
    labels = {"classlabels_strings": list("abc"[:classes])}
    return case("LinearClassifier", X, outputs=2, post_transform=transform, **weights, **labels)


def support_vector_machine(kind):
    weights = {"coefficients": numbers(2), "support_vectors": numbers(6), "rho": [0.5]}
    kernel = {"kernel_type": kind, "kernel_params": [0.3, 0.2, 3.0]}
    return case("SVMRegressor", X, n_supports=2, **weights, **kernel)


CASES = [
    case("Scaler", X, offset=numbers(3), scale=[2.0, -1.0, 0.5], ranked=[]),
    case("Scaler", X[0], offset=[0.5], scale=[3.0], ranked=[]),
    *(case("Normalizer", X, norm=norm, ranked=[]) for norm in ("MAX", "L1", "L2")),
    case("Imputer", X, imputed_value_floats=numbers(3), replaced_value_float=np.nan, ranked=[]),
    case("ArrayFeatureExtractor", X, np.array([[2], [0], [2]])),
    case("LinearRegressor", X, coefficients=numbers(6), intercepts=numbers(2), targets=2),
    case("LinearRegressor", X[0], coefficients=numbers(3)),
    classifier(3, 3, "SOFTMAX"),
    classifier(2, 2, "LOGISTIC"),
    classifier(1, 2, "LOGISTIC"),
    classifier(1, 2, "NONE"),
    classifier(3, 3, "SOFTMAX_ZERO"),
    case(
        "LinearClassifier",
        X,
        coefficients=numbers(9),
        classlabels_ints=[0, 1, 2],
        outputs=2,
        onnxruntime=False,
    ),
    case("FeatureVectorizer", X, normal(4, 2), inputdimensions=[2, 3], ranked=[0, 1]),
    case("SVMRegressor", X, coefficients=numbers(3), rho=[0.5], kernel_params=[0.0] * 3),
    *(support_vector_machine(kind) for kind in ("LINEAR", "POLY", "RBF", "SIGMOID")),
]


@each_case(CASES)
def test_gradient(case, knowledge):
    case.check(knowledge)


def test_a_transform_without_a_rule_is_refused():
    with pytest.raises(ix.GradientError, match="post_transform PROBIT"):
        ix.grad(classifier(3, 3, "PROBIT").model("static")[0], wrt="x0")
