"""Operators of other domains are lifted with the types that they really give."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import executor as ex
import interchange as ix
from interchange.builder.inference.microsoft import RULES
from interchange.builder.models import LiftedModel
from interchange.builder.upgrades.retired import RETIRED
from interchange.files import as_model
from interchange.operators import ML
from interchange.operators.schemas import find_schema
from tests.executor.reference.kernels import test_microsoft as microsoft
from tests.executor.reference.kernels import test_ml as ml
from tests.executor.reference.kernels.test_microsoft import X, case, f
from tests.interchange.operators.test_traits import shipped_kernels
from tests.support.nodes import assert_same, run_onnxruntime, run_reference

GPU_CASES = [
    case("BiasAdd", X, f(8), X),
    case("BiasSplitGelu", X, f(8)),
    case("GemmFastGelu", X, f(8, 5), f(5)),
    case("NhwcConv", f(2, 5, 6, 3), f(4, 2, 3, 3), strides=[2, 1]),
    case("GroupNorm", f(2, 3, 3, 8), f(8), f(8), groups=2, activation=1),
    case("MultiHeadAttention", f(2, 3, 2, 3, 4), num_heads=2),
    case("MultiHeadAttention", X, f(2, 5, 2, 2, 4), num_heads=2, outputs=4),
]
TREE_CASES = [
    case("TreeEnsemble", ml.X.astype(np.float64), opset=5, **ml.stump(0)),
    case("TreeEnsembleRegressor", ml.X, n_targets=2, **ml.listed_trees("target", (0, 1))),
    case("TreeEnsembleClassifier", ml.X, classlabels_int64s=[5, 9],
         **ml.listed_trees("class", (0,))),
    case("TreeEnsembleClassifier", ml.X[0], classlabels_strings=["a", "b", "c"], opset=3,
         **ml.listed_trees("class", (0, 1, 2))),
]  # fmt: skip
MICROSOFT_CASES = microsoft.FLOAT_CASES + microsoft.OTHER_CASES + microsoft.REQUANTIZING_CASES
CASES = [
    pytest.param(make, *row.values, id=row.id)
    for make, rows in (
        (microsoft.microsoft_model, MICROSOFT_CASES + GPU_CASES),
        (ml.ml_model, ml.CASES + TREE_CASES),
    )
    for row in rows
]
MAP_CASES = [
    ("CastMap", {3: 2.5}, {"cast_to": "TO_STRING", "map_form": "SPARSE", "max_map": 5}),
    ("DictVectorizer", {3: 2.5}, {"int64_vocabulary": [1, 3]}),
]
# The values of their inputs decide one size of each of these outputs.
DATA_DEPENDENT = {("Tokenizer", 0), ("GroupQueryAttention", 1), ("GroupQueryAttention", 2)}


def one_node(make, op_type, inputs, attributes):
    model, feeds = make(op_type, *inputs, **attributes)
    for attribute in model.graph.node[0].attribute:
        attribute.name = attribute.name.rstrip("_")
    return model, feeds


def lifted(model, feeds, shape_of):
    copy = as_model(model)
    for value in copy.graph.inputs:
        shape = shape_of(feeds[value.name])
        value.shape = None if shape is None else ir.Shape(shape)
    return LiftedModel(copy).outputs


def test_every_kernel_of_another_domain_has_inference_and_a_case():
    foreign = {key for key in shipped_kernels() if not find_schema(*key, 1000)}
    assert foreign == RULES.keys() | {("", name) for name in RETIRED}
    tested = {row.values[1] for row in CASES} | {row[0] for row in MAP_CASES}
    assert {name for domain, name in shipped_kernels() if domain == ML} <= tested
    assert {name for _, name in foreign} <= tested


@pytest.mark.parametrize(("make", "op_type", "inputs", "attributes"), CASES)
def test_inferred_types_are_those_of_the_results(make, op_type, inputs, attributes):
    model, feeds = one_node(make, op_type, inputs, attributes)
    static = lifted(model, feeds, np.shape).values()
    symbolic = lifted(model, feeds, lambda x: [f"n{size}" for size in x.shape]).values()
    unranked = lifted(model, feeds, lambda x: None).values()
    results = zip(run_reference(model, feeds), static, symbolic, unranked, strict=True)
    for index, (actual, *values) in enumerate(results):
        if isinstance(actual, list):
            assert all(value.type.container for value in values)
            continue
        assert values[0].shape.count(None) == ((op_type, index) in DATA_DEPENDENT)
        assert values[1].ndim == actual.ndim
        for value in values:
            assert value.dtype == actual.dtype
            if (shape := value.type.public_shape) is not None:
                assert all(
                    a in (b, f"n{b}", None) for a, b in zip(shape, actual.shape, strict=True)
                )


@pytest.mark.parametrize(("make", "op_type", "inputs", "attributes"), CASES)
def test_a_rebuilt_node_gives_the_same_results(make, op_type, inputs, attributes):
    model, feeds = one_node(make, op_type, inputs, attributes)
    inputs_by_name = {name: ix.input(name, x.dtype, x.shape) for name, x in feeds.items()}
    rebuilt = ix.build(ix.as_function(model)(**inputs_by_name))
    is_for_gpus = any(inputs is row.values[1] for row in GPU_CASES)
    run = run_reference if is_for_gpus or op_type.startswith("Tree") else run_onnxruntime
    for ours, theirs in zip(run(ix.to_proto(rebuilt), feeds), run(model, feeds), strict=True):
        assert ours == theirs if isinstance(ours, list) else assert_same(ours, theirs) is None


@pytest.mark.parametrize(("op_type", "x", "attributes"), MAP_CASES)
def test_operators_on_maps(op_type, x, attributes):
    model = ml.map_model(op_type, onnx.TensorProto.INT64, onnx.TensorProto.FLOAT, **attributes)
    (y,) = LiftedModel(as_model(model)).outputs.values()
    (actual,) = run_onnxruntime(model, {"x0": x})
    assert (y.dtype, y.shape) == (actual.dtype, actual.shape)


def parsed(text):
    opsets = '["": 18, "com.microsoft": 1, "ai.onnx.ml": 1, "my": 1]'
    return onnx.parser.parse_model(f"<ir_version: 8, opset_import: {opsets}> {text}")


def test_symbolic_sizes_pass_through_a_fused_encoder():
    model = parsed("""g (int32[B,S] ids, float[9,8] table, float[8] v, float[8,24] w) => (float[?,?,?] y) {
        e, lengths = com.microsoft.EmbedLayerNormalization(ids, , table, table, , v, v, ids)
        a = com.microsoft.Attention<num_heads = 2>(e, w, , lengths)
        n, , , total = com.microsoft.SkipLayerNormalization(a, e, v)
        y = com.microsoft.FusedMatMul<transB = 1>(total, n)
    }""")  # noqa: E501
    assert LiftedModel(as_model(model)).outputs["y"].shape == ("B", "S", "S")


def test_a_rebuilt_normalizer_keeps_its_signs_on_onnxruntime():
    model = parsed("""g (float[N,2] x) => (float[N,2] y) {
        h = Neg(x)
        n = ai.onnx.ml.Normalizer<norm = "L2">(h)
        y = Neg(n)
    }""")
    rebuilt = ix.build(ix.as_function(model)(ix.input("x", "float32", ["N", 2])))
    (y,) = run_onnxruntime(ix.to_proto(rebuilt), {"x": np.float32([[3, -4]])})
    assert_same(y, np.float32([[0.6, -0.8]]))


UNKNOWN = """g (int32[3] ids, float[3] w) => ({result}[3] y) {declared} {{
    h = my.Embed(ids)
    y = {last}
}}"""


def test_an_unknown_operator_has_the_types_that_the_file_declares():
    model = parsed(UNKNOWN.format(result="float", declared="<float[3] h>", last="Mul(h, w)"))
    ex.register_kernel("my", "Embed")(lambda ids: ids.astype(np.float32) / 2)
    results = ex.Session(ix.grad(model, wrt="w"), "reference").run(
        {"ids": [1, 2, 3], "w": [1, 1, 1], "y_grad": [1, 1, 1]}
    )
    assert results["w_grad"].tolist() == [0.5, 1, 1.5]


@pytest.mark.parametrize("last", ["Mul(h, w)", "Neg(h)"])
def test_an_undeclared_type_is_named_as_the_cause(last):
    model = parsed(UNKNOWN.format(result="float", declared="", last=last))
    with pytest.raises(
        ix.ModelError, match=r"^The type of 'h' is unknown.*Embed of 'my'.*value_info"
    ):
        ix.grad(model, wrt="w")


def test_a_gradient_does_not_stop_silently_at_an_undeclared_output():
    model = parsed("""g (int64[3] ids, float[5] table) => (float[3] y) {
        h = my.Lookup(ids, table)
        y = Cast<to = 1>(h)
    }""")
    with pytest.raises(ix.GradientError, match=r"(?s)No gradient rule.*my\.Lookup"):
        ix.grad(model, wrt="table")
