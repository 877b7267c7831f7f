import gzip

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import executor as ex
import interchange as ix
from interchange.files import as_model
from tests.support.nodes import assert_same, run_onnxruntime
from tests.support.sample_models import WIDTH, linear, parse, weights

X = np.ones((1, WIDTH), np.float32)


def assert_is_linear(model):
    assert_same(run_onnxruntime(ix.to_proto(model), {"x": X})[0], -(X @ weights()))


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("my model.onnx", "protobuf"),
        ("模型 é.ONNX", "protobuf"),
        ("no extension", "protobuf"),
        ("binary.json", "protobuf"),
        ("m.OnnxTxt", "onnxtxt"),
        ("m.TEXTPROTO", "textproto"),
        ("m.Json", "json"),
        ("text.onnx", "json"),
    ],
)
def test_every_form_loads(name, form, compress, tmp_path):
    path = tmp_path / name
    onnx.save(linear(), path, format=form)
    if compress:
        data, path = path.read_bytes(), tmp_path / f"{name}.GZ"
        path.write_bytes(gzip.compress(data))
    assert_is_linear(ix.load(path))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("form", ["onnxtxt", "textproto", "json"])
def test_text_saved_on_windows_loads(form, encoding, tmp_path):
    path = tmp_path / f"m.{form}"
    onnx.save(linear(), path)
    path.write_bytes(("\r\n" + path.read_text("utf-8").replace("\n", "\r\n")).encode(encoding))
    assert_is_linear(ix.load(path))


def test_nodes_are_sorted_also_by_what_their_bodies_read():
    proto = parse("""g (bool c, float x) => (float y) {
        y = If(c) <then_branch = a () => (float t) { t = Neg(u) u = Abs(late) },
                   else_branch = b () => (float e) { e = Identity(x) }>
        late = Sin(x)
    }""")
    for given in (proto, ir.from_proto(proto)):
        onnx.checker.check_model(ix.to_proto(as_model(given)), full_check=True)


def test_a_branch_may_return_an_outer_value():
    proto = parse("""g (bool c, float x) => (float y) {
        n = Neg(x)
        y = If(c) <then_branch = a () => (float n) {}, else_branch = b () => (float x) {}>
    }""")
    for backend in ("reference", "cpu"):
        session = ex.Session(proto, backend)
        assert [session.run({"c": c, "x": 2})["y"] for c in (True, False)] == [-2, 2]


def test_ai_onnx_is_the_default_domain():
    proto = linear()
    proto.opset_import[0].domain = proto.graph.node[0].domain = "ai.onnx"
    model = as_model(proto)
    assert model.opset_imports[""] == 18
    assert_is_linear(model)


def vandalise(model):
    model.graph.initializers["w"].name = "renamed"
    model.graph.inputs[0].dtype = ir.DataType.DOUBLE
    model.graph.inputs[0].shape = None
    constant = model.graph[-1]
    constant.attributes["value"].value.name = "renamed too"
    constant.attributes["value"].doc_string = "changed"
    model.opset_imports[""] = 13
    model.metadata_props["key"] = "value"
    ix.to_proto(model)


def test_changing_the_copy_leaves_the_original_alone():
    proto = linear()
    value = numpy_helper.from_array(X, "own name")
    proto.graph.node.append(helper.make_node("Constant", [], ["unused"], value=value))
    before = proto.SerializeToString()
    vandalise(as_model(proto))
    assert proto.SerializeToString() == before

    for model in (ir.from_proto(proto), as_model(proto)):
        before = ir.to_proto(model)
        vandalise(as_model(model))
        assert model.graph.initializers["w"].const_value.name == "w"
        assert ir.to_proto(model) == before


def test_a_copy_shares_its_weights(tmp_path):
    onnx.save(linear(), tmp_path / "m.onnx")
    model = ix.load(tmp_path / "m.onnx")
    first, second = (m.graph.initializers["w"].const_value for m in (model, as_model(model)))
    assert np.shares_memory(first.numpy(), second.numpy())


@pytest.mark.parametrize("dtype", [t for t in ir.DataType if t.name not in ("UNDEFINED", "STRING")])
@pytest.mark.parametrize("external_data", [False, True])
def test_large_weights_of_every_type_keep_their_values(dtype, external_data, tmp_path):
    values = np.random.default_rng(0).integers(0, 2, (3, 1667)).astype(dtype.numpy())
    if dtype == ir.DataType.FLOAT8E8M0:
        values = np.exp2(np.arange(5001) % 4).astype(dtype.numpy()).reshape(3, -1)
    proto = linear()
    proto.graph.initializer.append(ir.to_proto(ir.Tensor(values, name="typed")))
    ix.save(proto, tmp_path / "m.onnx", external_data=external_data)
    loaded = ix.load(tmp_path / "m.onnx").graph.initializers["typed"].const_value
    assert loaded.numpy().dtype == values.dtype
    assert loaded.numpy().tobytes() == values.tobytes()


def test_map_types_survive(tmp_path):
    proto = parse(
        """g (map(string, float) features) => (seq(map(int64, float)) scores) {
            row = ai.onnx.ml.DictVectorizer <string_vocabulary = ["a", "b"]> (features)
            scores = ai.onnx.ml.ZipMap <classlabels_int64s = [7, 9]> (row)
        }""",
        ml=True,
    )
    before = proto.SerializeToString()
    ix.save(proto, tmp_path / "m.onnx")
    saved = onnx.load(tmp_path / "m.onnx")
    assert (saved.graph.input, saved.graph.output) == (proto.graph.input, proto.graph.output)
    assert proto.SerializeToString() == before
    for backend in ("reference", "cpu"):
        session = ex.Session(tmp_path / "m.onnx", backend)
        assert session.inputs[0].describe() == "map(string,float32)"
        assert session.run({"features": {"b": 2, "a": np.float64(0.5)}})["scores"] == [
            {7: 0.5, 9: 2}
        ]


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_tensors_become_dense(indices):
    values = numpy_helper.from_array(np.float32([3, 4]), "w")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), [2, 3])
    proto = parse("g () => (float[2,3] y) { y = Add(w, c) }")
    proto.graph.sparse_initializer.append(sparse)
    proto.graph.node.append(helper.make_node("Constant", [], ["c"], sparse_value=sparse))
    assert_same(ex.Session(proto, "reference").run({})["y"], np.float32([[0, 6, 0], [0, 0, 8]]))
    assert len(proto.graph.sparse_initializer) == 1


def test_what_onnx_ir_drops_is_saved_too(tmp_path):
    proto = linear()
    proto.training_info.add().algorithm.name = "step"
    function = proto.functions.add(domain="local", name="F", input=["a"], output=["b"])
    function.node.append(helper.make_node("Neg", ["a"], ["b"]))
    function.value_info.append(helper.make_tensor_value_info("a", TensorProto.FLOAT, [2]))
    proto.graph.quantization_annotation.add(tensor_name="h").quant_parameter_tensor_names.add(
        key="SCALE_TENSOR", value="w"
    )
    ix.save(as_model(as_model(proto)), tmp_path / "m.onnx")
    saved = onnx.load(tmp_path / "m.onnx")
    assert saved.training_info == proto.training_info
    assert saved.functions == proto.functions
    assert saved.graph.quantization_annotation == proto.graph.quantization_annotation


def test_examples_are_reached_by_name():
    assert [value.name for value in ix.load("example:tagger").graph.inputs] == ["x", "lengths"]
    with pytest.raises(ix.FileError, match="Did you mean 'tagger'"):
        ix.load("example:taggre")


@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.parametrize(
    ("imported", "nodes"),
    [
        ('"": 18', "y = com.microsoft.Gelu(x)"),
        ('"": 18', "y = ai.onnx.ml.Scaler<offset = [1.0], scale = [2.0]>(x)"),
        ('"com.microsoft": 1', "h = com.microsoft.Gelu(x) y = Softmax(h)"),
        ('"ai.onnx.ml": 1', "h = Gemm<transB = 1>(x, x) y = MatMul(h, x)"),
        (
            '"": 18',
            "c = Constant<value = bool {1}>() y = If(c) <"
            "then_branch = t () => (float[2,2] a) { a = com.microsoft.QuickGelu(x) },"
            "else_branch = e () => (float[2,2] b) { b = Neg(x) }>",
        ),
    ],
)
def test_a_domain_that_the_file_does_not_import(imported, nodes, backend):
    proto = onnx.parser.parse_model(
        f"<ir_version: 8, opset_import: [{imported}]>"
        f"g (float[2,2] x) => (float[2,2] y) {{ {nodes} }}"
    )
    feeds = {"x": np.float32([[-2, 0.5], [1, 3]])}
    (expected,) = onnxruntime.InferenceSession(proto.SerializeToString()).run(None, feeds)
    np.testing.assert_allclose(ex.Session(proto, backend).run(feeds)["y"], expected, atol=1e-6)
