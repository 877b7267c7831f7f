"""Each kind of bad model gets a message of its own."""

import gzip
import io
import pickle
import zipfile

import onnx
import onnx_ir as ir
import pytest

import executor as ex
import interchange as ix
from interchange.files import as_model
from interchange.files.mending import read_and_mend
from tests.support.sample_models import linear, parse

GOOD = linear().SerializeToString()
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"


def archive(member):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as file:
        file.writestr(member, b"content")
    return buffer.getvalue()


BAD_FILES = {
    "is empty": b"",
    "truncated: it has 2,000 bytes.*download it again": GOOD[:2000],
    "truncated gzip": gzip.compress(GOOD)[:200],
    "LFS pointer.*git lfs pull": LFS_POINTER,
    "HTML.*/resolve/": b"\n<!DOCTYPE html>\n<html><head><title>model.onnx</title>",
    "PyTorch.*torch.onnx.export": archive("model/data.pkl"),
    "never unpickled": pickle.dumps({"weight": [1.0]}),
    "safetensors.*no graph": (8).to_bytes(8, "little") + b'{"a": 1}',
    r"\.ort file": b"\x14\0\0\0ORTM" + bytes(20),
    "zip archive.*Unpack": archive("model.onnx"),
    "NumPy file": archive("x.npy"),
    "nothing but zeros": bytes(5000),
    "starts with nothing but zeros": gzip.compress(bytes(2**23))[:-9],
    "damaged: there is no valid field at byte 2\\.": GOOD[:2] + bytes(5000),
    "text that starts 'Entry not found'": b"Entry not found",
    "ONNX JSON.*hidden_size": b'{"hidden_size": 384}',
    "ONNX text.*line: 2": b"<ir_version: 8>\ng (float x => (float y) {}",
    "no graph": onnx.TensorProto(dims=[1]).SerializeToString(),
    "not an ONNX model": b"\xff\x01\x02\x03" * 9,
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_a_file_that_is_no_model(message, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(BAD_FILES[message])
    with pytest.raises(ix.FileError, match=f"model.onnx .*{message}"):
        ix.load(path)


def test_a_cut_anywhere_is_called_truncated(tmp_path):
    proto = linear(width=2)
    del proto.opset_import[1:]
    data = proto.SerializeToString()
    for size in range(2, len(data)):
        (tmp_path / "m.onnx").write_bytes(data[:size])
        with pytest.raises(ix.Error, match="truncated"):
            ix.load(tmp_path / "m.onnx")


def test_paths_that_are_no_file(tmp_path):
    (tmp_path / "model.onnx").write_bytes(GOOD)
    with pytest.raises(ix.FileError, match=r"no file .*modle\.onnx\. Did you mean .*model\.onnx"):
        ix.load(tmp_path / "modle.onnx")
    with pytest.raises(ix.FileError, match="is a folder"):
        ix.load(tmp_path)
    with pytest.raises(ix.FileError, match="Addresses are not fetched"):
        ix.load("https://example.invalid/model.onnx")
    for path in ("", "a\0b", "x" * 5000, tmp_path / "model.onnx" / "inside", None):
        with pytest.raises(ix.FileError):
            ix.load(path)
    with pytest.raises(ix.ModelError, match="not bytes"):
        as_model(GOOD)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("a = Neg(b) b = Abs(a) y = Sin(b)", "cycle: a -> b -> a.*Loop or Scan"),
        ("y = Add(x, y)", "cycle: y -> y"),
        ("hidden = Neg(x) y = Abs(hiden)", "reads 'hiden', which no.*Did you mean 'hidden'"),
        ("z = Neg(x)", "returns 'y', which no"),
        ("y = Neg(x) y = Abs(x)", r"'y' is defined twice.*\(Neg\).*\(Abs\)"),
        ("x = Neg(x) y = Abs(x)", "'x' is defined twice: by an input"),
        ("y = Add(x)", "has 1 inputs, but takes 2"),
        ('y = Add("", x)', "omits its input 'A'"),
        ("y = Constant()", "takes exactly one value"),
        ("y, z, w = Split <num_outputs = 2> (x)", "must equal its num_outputs of 2"),
        ("y = Transpose <perm = [0, 2]> (x)", "must name each axis once"),
        (
            "y, z = If <then_branch = t () => (a) { a = Neg(x) }, "
            "else_branch = e () => (b) { b = Abs(x) }> (x)",
            "more outputs than its then_branch",
        ),
        ("y = Cast(x)", "lacks the attribute 'to'"),
        ('y = Softmax <axis = "last"> (x)', "STRING for the attribute 'axis', which must be INT"),
        ("y = other.Op(x)", "'other', for which the model imports no opset"),
    ],
)
def test_a_malformed_graph(nodes, message, caplog):
    with pytest.raises(ix.ModelError, match=message):
        as_model(parse(f"g (float x) => (float y) {{ {nodes} }}"))
    assert not caplog.records


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("y = local.Fill()", "without the attribute 'level'"),
        ("y, z = local.Fill <level = 1.0> ()", "with 0 inputs and 2 outputs"),
    ],
)
def test_a_call_must_fit_its_function(call, message):
    function = """<domain: "local", opset_import: ["": 18]>
        Fill <level> () => (y) { y = Constant <value_float: float = @level> () }"""
    with pytest.raises(ix.ModelError, match=f"'Fill' {message}"):
        as_model(parse(f"g () => (float y) {{ {call} }} {function}"))


def test_an_ir_model_is_checked_too():
    model = ir.from_proto(linear())
    model.graph[0].outputs[0].name = "x"
    with pytest.raises(ix.ModelError, match="'x' is defined twice"):
        as_model(model)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: setattr(m, "ir_version", 99), "IR version 99 is too new.*Upgrade onnx"),
        (lambda m: setattr(m.opset_import[0], "version", 99), "opset 99.*too new.*older opset"),
        (lambda m: setattr(m.opset_import[0], "version", 0), "opset 0.*cannot exist"),
        (lambda m: m.graph.node[0].attribute.add(name="a"), "no type for 'a'"),
        (lambda m: m.graph.node[0].attribute.add(name="a", type=3, s=b"\xff"), "not UTF-8 for"),
        (lambda m: m.graph.node[0].ClearField("op_type"), "names no operator"),
        (lambda m: m.graph.initializer.append(m.graph.initializer[0]), "'w' is defined twice"),
        (lambda m: m.graph.initializer[0].ClearField("raw_data"), "1,024 values, but it holds 0"),
        (lambda m: m.graph.initializer[0].dims.append(2), "8,192 bytes, but it holds 4,096"),
        (lambda m: m.graph.initializer[0].dims.append(-1), "impossible shape"),
    ],
)
def test_a_malformed_message(change, message, tmp_path):
    proto = linear()
    change(proto)
    (tmp_path / "m.onnx").write_bytes(proto.SerializeToString())
    for given in (proto, tmp_path / "m.onnx"):
        with pytest.raises(ix.ModelError, match=message):
            as_model(given)


@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.parametrize("operator", ["Frobnicate", "local.Frobnicate"])
def test_an_unknown_operator_is_named(operator, backend):
    with pytest.raises(ix.Error, match=r"(?=.*Frobnicate).*unknown operator.*register_kernel"):
        ex.Session(parse(f"g (float x) => (float y) {{ y = {operator}(x) }}"), backend)


def test_an_opset_too_new_for_a_backend_is_explained():
    newest = onnx.defs.onnx_opset_version()
    model = parse("g (float x) => (float y) { y = Neg(x) }", opset=newest)
    assert ex.Session(model, "reference").run({"x": 1})["y"] == -1
    try:
        outcome = ex.Session(model, "cpu").run({"x": 1})["y"]
    except ix.Error as error:
        outcome = str(error)
    # Whether onnxruntime lags behind onnx depends on the versions that are installed.
    assert outcome == -1 or (f"opset {newest}" in outcome.lower() and "reference" in outcome)


def test_mending_names_leaves_omitted_inputs_and_outputs_alone():
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 18]>
        g (float[1,1,1] x, bool c, float high) => (float[1,1,1] y) {
            "", h = RNN <hidden_size = 1> (x, x, x)
            h = Neg (h)
            y = If (c) <
                then_branch = a () => (float[1,1,1] u) {
                    "", t = RNN <hidden_size = 1> (h, x, x)
                    u = Clip (t, "", high)
                },
                else_branch = b () => (float[1,1,1] v) { v = Abs (h) }
            >
        }""")
    mended, notes = read_and_mend(model)
    cell, clip = mended.graph[-1].attributes["then_branch"].as_graph()
    assert (cell.outputs[0].name, clip.inputs[1]) == ("", None)
    assert notes == ["Renamed tensors that were defined twice: 'h'"]
