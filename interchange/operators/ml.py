"""The operators of `ai.onnx.ml`."""

from functools import partial

from interchange.operators.traits import ML, Into, describe

_describe = partial(describe, domain=ML)

_describe("Binarizer CategoryMapper Imputer LabelEncoder Scaler", elementwise=True)
_describe("ArrayFeatureExtractor", moves=[0], indices={1: Into(0, -1)})
_describe("CastMap DictVectorizer FeatureVectorizer Normalizer OneHotEncoder ZipMap")
_describe("LinearClassifier LinearRegressor SVMClassifier SVMRegressor", accumulates=True)
_describe(
    "TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor", accumulates=True, splits=True
)
