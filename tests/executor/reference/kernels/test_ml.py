"""Each operator of ai.onnx.ml, judged by onnxruntime or by the text of its schema."""

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx.numpy_helper import from_array

import interchange as ix
from tests.support.nodes import assert_same, node_model, run_onnxruntime, run_reference

RNG = np.random.default_rng(0)
X = RNG.normal(size=(7, 3)).astype(np.float32)
WHOLE = np.array([[1, 5, 0], [2, 0, 7]])
WORDS = np.array([["a", "é"], ["?", "b"]], object)
TRANSFORMS = ("NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO")
MODES = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ")


def numbers(count, low=-1, seed=0):
    return np.random.default_rng([count, seed]).uniform(low, 1, count).tolist()


def ml_model(op_type, *inputs, opset=1, **attributes):
    outputs = 2 if op_type.endswith("Classifier") else 1
    return node_model(
        op_type, *inputs, opset=opset, domain="ai.onnx.ml", outputs=outputs, **attributes
    )


def assert_agrees(model, feeds):
    expected = run_onnxruntime(model, feeds)
    for ours, theirs in zip(run_reference(model, feeds), expected, strict=True):
        if isinstance(theirs, list):
            assert ours == theirs
        else:
            assert_same(ours, theirs)


def case(op_type, *inputs, **attributes):
    return pytest.param(op_type, inputs, attributes, id=op_type)


def svm(classes, kernel_type, *, probabilities):
    duels = classes * (classes - 1) // 2
    calibration = {"prob_a": numbers(duels, seed=1), "prob_b": numbers(duels, seed=2)}
    return case(
        "SVMClassifier",
        X,
        classlabels_ints=[7, 8, 9, 3][:classes],
        vectors_per_class=[2] * classes,
        support_vectors=numbers(6 * classes),
        coefficients=numbers(2 * classes * (classes - 1), seed=3),
        rho=numbers(duels),
        kernel_type=kernel_type,
        kernel_params=[0.5, 0.25, 3.0],
        **(calibration if probabilities else {}),
    )


CASES = [
    case("ArrayFeatureExtractor", X, np.array([[2], [0]])),
    case("ArrayFeatureExtractor", WORDS[0], np.array([1, 1, 0])),
    case("Binarizer", X, threshold=float(X[0, 0])),
    case("CategoryMapper", WORDS, cats_strings=["é", "a"], cats_int64s=[4, 2**60 + 1]),
    case("CategoryMapper", WHOLE, cats_strings=["é", "a"], cats_int64s=[5, 0], default_string="-"),
    case("FeatureVectorizer", X, X, X, inputdimensions=[2, 3, 5]),
    case("FeatureVectorizer", WHOLE[0], WHOLE[1], inputdimensions=[3, 3]),
    case("Imputer", WHOLE, imputed_value_int64s=[7, 8, 9]),
    case("Imputer", np.where(X > 0, np.nan, X), imputed_value_floats=[4.0],
         replaced_value_float=np.nan),
    case("LabelEncoder", WORDS, classes_strings=["b", "a"]),
    case("LabelEncoder", WHOLE, classes_strings=["b", "a"]),
    case("LabelEncoder", WORDS, opset=2, keys_strings=["é"], values_floats=[0.5]),
    case("LabelEncoder", WHOLE, opset=2, keys_int64s=[5, 0], values_strings=["x", "y"]),
    case("LabelEncoder", np.float32([np.nan, 0.1, 2]), opset=4,
         keys_floats=[0.1, np.nan], values_int64s=[1, 2]),
    *(case("Normalizer", np.vstack([X, 0 * X]), norm=norm) for norm in ("MAX", "L1", "L2")),
    case("Normalizer", WHOLE[0], norm="L2"),
    case("OneHotEncoder", WORDS, cats_strings=["b", "a", "é"]),
    case("OneHotEncoder", X * 2, cats_int64s=[0, -1, 2]),
    case("Scaler", X, offset=numbers(3), scale=numbers(3, seed=1)),
    case("Scaler", WHOLE, offset=[0.5], scale=[3.0]),
    case("Scaler", X.astype(np.float64), offset=[0.5], scale=[3.0]),
    case("ZipMap", X, classlabels_strings=["a", "b", "é"]),
    case("ZipMap", X[0], classlabels_int64s=[3, 1, 2]),
    case("LinearRegressor", X, coefficients=numbers(6), intercepts=numbers(2), targets=2),
    case("LinearRegressor", X[0], coefficients=numbers(3)),
    case("LinearClassifier", X, coefficients=numbers(3), intercepts=[0.1], classlabels_ints=[4, 6]),
    *(
        case("LinearClassifier", X, coefficients=numbers(9), intercepts=numbers(3),
             classlabels_strings=["a", "b", "c"], post_transform=transform)
        for transform in TRANSFORMS
    ),
    case("SVMRegressor", X, coefficients=numbers(3), rho=[0.5], kernel_params=[0.0] * 3),
    *(
        case("SVMRegressor", X, coefficients=numbers(4), support_vectors=numbers(12), n_supports=4,
             rho=[0.5], kernel_type="RBF", kernel_params=[0.5, 0.0, 0.0], one_class=one_class)
        for one_class in (0, 1)
    ),
    case("SVMClassifier", X, coefficients=numbers(9), rho=[0.5], classlabels_ints=[1, 2, 3],
         kernel_params=[0.0] * 3),
    *(
        svm(classes, kernel_type, probabilities=probabilities)
        for classes, kernel_type in ((2, "LINEAR"), (2, "RBF"), (3, "POLY"), (4, "SIGMOID"))
        for probabilities in (False, True)
    ),
]  # fmt: skip


@pytest.mark.parametrize(("op_type", "inputs", "attributes"), CASES)
def test_operator_agrees_with_onnxruntime(op_type, inputs, attributes):
    assert_agrees(*ml_model(op_type, *inputs, **attributes))


def map_model(op_type, key, value, **attributes):
    model, _ = ml_model(op_type, X, **attributes)
    element = helper.make_tensor_type_proto(value, [])
    model.graph.input[0].type.CopyFrom(helper.make_map_type_proto(key, element))
    return model


@pytest.mark.parametrize("cast_to", ["TO_FLOAT", "TO_INT64", "TO_STRING"])
@pytest.mark.parametrize("map_form", ["DENSE", "SPARSE"])
def test_cast_map(cast_to, map_form):
    types = onnx.TensorProto.INT64, onnx.TensorProto.FLOAT
    model = map_model("CastMap", *types, cast_to=cast_to, map_form=map_form, max_map=5)
    assert_agrees(model, {"x0": {3: 2.5, 0: -1.75}})


def test_dict_vectorizer():
    types = onnx.TensorProto.STRING, onnx.TensorProto.FLOAT
    model = map_model("DictVectorizer", *types, string_vocabulary=["a", "c", "b"])
    assert_agrees(model, {"x0": {"b": 2.5, "a": 4.0, "unknown": 1.0}})


# Trees of three branches and four leaves, with thresholds that the features often equal.
ROWS = RNG.integers(-2, 3, (60, 3)).astype(np.float32)
GAPPY_ROWS = np.where(RNG.random(ROWS.shape) < 0.2, np.nan, ROWS)


def listed_trees(prefix, targets, *, modes=MODES, low=-1, trees=6):
    rng = np.random.default_rng(1)
    votes = [(tree, leaf, k) for tree in range(trees) for leaf in range(3, 7) for k in targets]
    return {
        "nodes_treeids": np.repeat(range(trees), 7),
        "nodes_nodeids": [*range(7)] * trees,
        "nodes_modes": [m for _ in range(trees) for m in (*rng.choice(modes, 3), *["LEAF"] * 4)],
        "nodes_featureids": rng.integers(0, 3, 7 * trees),
        "nodes_values": rng.integers(-1, 2, 7 * trees).astype(float),
        "nodes_truenodeids": [1, 3, 5, 0, 0, 0, 0] * trees,
        "nodes_falsenodeids": [2, 4, 6, 0, 0, 0, 0] * trees,
        "nodes_missing_value_tracks_true": rng.integers(0, 2, 7 * trees),
        f"{prefix}_treeids": [vote[0] for vote in votes],
        f"{prefix}_nodeids": [vote[1] for vote in votes],
        f"{prefix}_ids": [vote[2] for vote in votes],
        f"{prefix}_weights": rng.uniform(low, 1, len(votes)) / trees,
    }


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize(("rows", "modes"), [(ROWS, MODES), (GAPPY_ROWS, MODES[:5])])
def test_tree_regressor(aggregate, rows, modes):
    trees = listed_trees("target", (0, 2, 1), modes=modes)
    settings = {"n_targets": 3, "base_values": numbers(3), "aggregate_function": aggregate}
    assert_agrees(*ml_model("TreeEnsembleRegressor", rows, **trees, **settings))


def test_a_target_without_votes_keeps_its_base_value():
    # The schema adds the base values to the final scores. onnxruntime gives 0 here.
    settings = listed_trees("target", (0,)) | {"n_targets": 2, "base_values": [1.0, 2.5]}
    (y,) = run_reference(*ml_model("TreeEnsembleRegressor", ROWS, **settings))
    assert (y[:, 1] == 2.5).all()


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_tree_classifier(transform):
    trees = listed_trees("class", (0, 1, 2))
    settings = {"classlabels_strings": ["a", "b", "c"], "post_transform": transform}
    assert_agrees(*ml_model("TreeEnsembleClassifier", ROWS, opset=3, **trees, **settings))


@pytest.mark.parametrize(
    ("low", "settings"),
    [
        (0, {}),
        (-1, {}),
        (-1, {"post_transform": "LOGISTIC"}),
        (-1, {"post_transform": "LOGISTIC", "base_values": [0.125]}),
    ],
)
def test_binary_tree_classifier_with_one_column_of_votes(low, settings):
    trees = listed_trees("class", (0,), low=low)
    assert_agrees(
        *ml_model("TreeEnsembleClassifier", ROWS, classlabels_int64s=[5, 9], **trees, **settings)
    )


def stump(mode, **changes):
    return {
        "tree_roots": [0],
        "nodes_modes": from_array(np.uint8([mode])),
        "nodes_featureids": [0],
        "nodes_splits": from_array(np.float64([0.1])),
        "nodes_truenodeids": [0],
        "nodes_trueleafs": [1],
        "nodes_falsenodeids": [1],
        "nodes_falseleafs": [1],
        "leaf_targetids": [0, 0],
        "leaf_weights": from_array(np.float64([1, 0])),
        "n_targets": 1,
    } | changes


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        (stump(0), [1, 0, 0, 0]),
        (stump(5), [0, 1, 1, 0]),
        (stump(5, nodes_missing_value_tracks_true=[1]), [0, 1, 1, 1]),
        (stump(6, membership_values=from_array(np.float64([7, 0.1, np.nan]))), [1, 0, 1, 0]),
    ],
)
def test_tree_ensemble_compares_in_float64_and_routes_nan_as_told(attributes, expected):
    x = np.array([[0.1], [0.1 + 1e-12], [7], [np.nan]])
    (y,) = run_reference(*ml_model("TreeEnsemble", x, opset=5, **attributes))
    assert_same(y[:, 0], np.float64(expected))


def test_trees_take_no_rows_and_more_rows_than_one_pass():
    trees = listed_trees("target", (0,))
    many = np.tile(ROWS, (200, 1))
    assert_agrees(*ml_model("TreeEnsembleRegressor", many, n_targets=1, **trees))
    (y,) = run_reference(*ml_model("TreeEnsembleRegressor", ROWS[:0], n_targets=1, **trees))
    assert y.shape == (0, 1)


@pytest.mark.parametrize(
    ("op_type", "x", "attributes", "message"),
    [
        ("TreeEnsemble", X, stump(0, nodes_trueleafs=[0], opset=5), "cycle"),
        ("TreeEnsemble", X, stump(0, nodes_featureids=[3], opset=5), "need 4 features"),
        ("TreeEnsemble", X, stump(0, leaf_targetids=[0, 1], opset=5), "none of the 1 targets"),
        ("OneHotEncoder", WORDS, {"cats_strings": ["a"], "zeros": 0}, "'é' is not one of"),
        ("Normalizer", X, {"norm": "L3"}, "norm must be one of"),
        ("Scaler", X, {"offset": [1.0, 2.0], "scale": [1.0, 2.0]}, "2 values are neither"),
        ("ZipMap", X, {"classlabels_int64s": [1]}, "a column for each"),
    ],
)
def test_malformed_nodes_are_reported(op_type, x, attributes, message):
    with pytest.raises(ix.Error, match=message):
        run_reference(*ml_model(op_type, x, **attributes))
