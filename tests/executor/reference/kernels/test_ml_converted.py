"""Models from skl2onnx, judged by scikit-learn itself."""

from importlib import import_module

import numpy as np
import pytest

from tests.support.nodes import assert_same, run_onnxruntime, run_reference

pytestmark = pytest.mark.peers

RNG = np.random.default_rng(0)
X = RNG.normal(size=(120, 4)).astype(np.float32)
SIGNAL = X[:, 0] + X[:, 1] * X[:, 2] + 0.3 * RNG.normal(size=len(X))
TEXTS = np.array(["the loom weaves a model", "a model runs", "the weaver runs the loom"], object)


def estimator(path, **settings):
    module, name = path.split(".")
    made = getattr(import_module(f"sklearn.{module}"), name)(**settings)
    return made.set_params(random_state=0) if "random_state" in made.get_params() else made


def converted(fitted, x, **settings):
    from skl2onnx import to_onnx

    return to_onnx(fitted, x[:1], target_opset={"": 18, "ai.onnx.ml": 3}, **settings), {"X": x}


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    ("path", "settings"),
    [
        ("tree.DecisionTreeClassifier", {"max_depth": 4}),
        ("ensemble.RandomForestClassifier", {"n_estimators": 11}),
        ("ensemble.GradientBoostingClassifier", {"n_estimators": 8}),
        ("ensemble.AdaBoostClassifier", {"n_estimators": 5}),
        ("linear_model.LogisticRegression", {}),
        ("naive_bayes.GaussianNB", {}),
        ("neighbors.KNeighborsClassifier", {"n_neighbors": 1}),
        ("svm.SVC", {"probability": True}),
    ],
)
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_classifiers_with_zipmap(path, settings, classes):
    names = np.array(["low", "high", "higher"])[np.digitize(SIGNAL, [0, 0.8][: classes - 1])]
    fitted = estimator(path, **settings).fit(X[:80], names[:80])
    labels, maps = run_reference(*converted(fitted, X))
    assert labels.tolist() == fitted.predict(X).tolist()
    probabilities = [[row[name] for name in fitted.classes_] for row in maps]
    np.testing.assert_allclose(probabilities, fitted.predict_proba(X), atol=1e-5)


@pytest.mark.parametrize(
    ("path", "settings"),
    [
        ("ensemble.ExtraTreesRegressor", {"n_estimators": 10}),
        ("ensemble.GradientBoostingRegressor", {"n_estimators": 8}),
        ("ensemble.IsolationForest", {"n_estimators": 4}),
        ("linear_model.Ridge", {}),
        ("svm.SVR", {"kernel": "poly"}),
        ("svm.OneClassSVM", {}),
    ],
)
def test_regressors_and_detectors(path, settings):
    fitted = estimator(path, **settings).fit(X[:80], SIGNAL[:80])
    predicted = run_reference(*converted(fitted, X[80:]))[0]
    np.testing.assert_allclose(predicted.ravel(), fitted.predict(X[80:]), atol=1e-5)


@pytest.mark.parametrize(
    ("path", "x"),
    [
        ("preprocessing.StandardScaler", X),
        ("preprocessing.Normalizer", X),
        ("preprocessing.Binarizer", X),
        ("preprocessing.OneHotEncoder", X.astype(np.int64)),
        ("preprocessing.OrdinalEncoder", np.array([["b", "x"], ["a", "y"], ["c", "x"]], object)),
        ("impute.SimpleImputer", np.where(X > 1, np.nan, X)),
    ],
)
def test_transformers(path, x):
    fitted = estimator(path).fit(x)
    expected = fitted.transform(x)
    expected = expected.toarray() if hasattr(expected, "toarray") else expected
    np.testing.assert_allclose(run_reference(*converted(fitted, x))[0], expected, atol=1e-6)


def test_text_vectorizer():
    from sklearn.feature_extraction.text import TfidfVectorizer

    fitted = TfidfVectorizer(ngram_range=(1, 2), lowercase=False).fit(TEXTS)
    model, feeds = converted(fitted, TEXTS)
    # The converter's tokens are not quite scikit-learn's, so here onnxruntime is the judge.
    assert_same(run_reference(model, feeds)[0], run_onnxruntime(model, feeds)[0])
