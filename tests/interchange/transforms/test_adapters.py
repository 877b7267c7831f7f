"""LoRA on one small network, in each form in which files hold a linear layer."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest

import executor as ex
import interchange as ix
from executor.cli import main
from interchange.files.arrays import read_arrays

RNG = np.random.default_rng(0)
W1, W2, BIAS = (RNG.normal(0, 0.2, s).astype("f") for s in ((64, 32), (32, 64), (32,)))
X = RNG.normal(size=(5, 64)).astype("f")
FACTORS = {
    f"net.{layer}.lora_{letter}.weight": RNG.normal(0, 0.2, shape).astype("f")
    for layer, (inputs, outputs) in {"up": W1.shape, "down": W2.shape}.items()
    for letter, shape in (("A", (4, inputs)), ("B", (outputs, 4)))
}


def exported():
    """As PyTorch's tracing exporter names things."""
    make, tensor = onnx.helper.make_node, onnx.numpy_helper.from_array
    nodes = [
        make("MatMul", ["x", "onnx::MatMul_7"], ["p"], "/net/up/MatMul"),
        make("Add", ["p", "net.up.bias"], ["s"], "/net/up/Add"),
        make("Tanh", ["s"], ["h"], "/net/Tanh"),
        make("MatMul", ["h", "onnx::MatMul_9"], ["y"], "/net/down/MatMul"),
    ]
    ports = ([onnx.helper.make_tensor_value_info(n, 1, ["n", 64])] for n in "xy")
    stored = map(tensor, (W1, BIAS, W2), ("onnx::MatMul_7", "net.up.bias", "onnx::MatMul_9"))
    graph = onnx.helper.make_graph(nodes, "net", *ports, list(stored))
    return onnx.helper.make_model(
        graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 17)]
    )


def by_hand(x, factors, scale):
    def change(layer):
        a, b = (factors[f"net.{layer}.lora_{letter}.weight"] for letter in "AB")
        return scale * (b @ a).T

    return np.tanh(x @ (W1 + change("up")) + BIAS) @ (W2 + change("down"))


def stock(model, x=X):
    return onnxruntime.InferenceSession(ix.to_proto(model).SerializeToString()).run(None, {"x": x})[
        0
    ]


def optimised(model, folder):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(folder / "optimised.onnx")
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    onnxruntime.InferenceSession(ix.to_proto(model).SerializeToString(), options)
    return folder / "optimised.onnx"


def dynamic(folder):
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(exported(), folder / "q.onnx", per_channel=True, reduce_range=True)
    return folder / "q.onnx"


def ours(to, scale=1, **settings):
    feeds = [{"x": (RNG.normal(size=(32, 64)) * scale).astype("f")} for _ in range(8)]
    return ex.quantize(exported(), to, feeds=feeds, **{"max_error": 0.3} | settings).model


FORMS = {
    "float": (lambda _: exported(), 1e-5),
    "fused": (lambda folder: optimised(exported(), folder), 1e-5),
    "dynamic": (dynamic, 0.04),
    "dynamic, fused": (lambda folder: optimised(dynamic(folder), folder), 0.04),
    "int8": (lambda _: ours("int8"), 0.04),
    "smoothed": (lambda _: ours("int8", np.where(np.arange(64) % 32, 1, 4), max_error=0.03), 0.05),
    "QDQ": (lambda _: ours("int8", activations="static"), 0.05),
    "int4": (lambda _: ours("int4"), 0.2),
    "MatMulNBits": (lambda _: ours("int4", own_operators=True), 0.2),
}


def distance(found, right):
    return np.linalg.norm(found - right) / np.linalg.norm(right)


@pytest.mark.parametrize("form", FORMS)
def test_adapters_start_at_nothing_add_their_product_and_merge(form, tmp_path):
    make, error = FORMS[form]
    model = make(tmp_path)
    adapted = ix.lora(model, 4, alpha=12)
    assert distance(stock(adapted), stock(model)) < 1e-5 + error / 2
    adapted = ix.with_weights(adapted, FACTORS)
    right = by_hand(X, FACTORS, 3)
    assert distance(stock(adapted), right) < error < distance(stock(model), right) / 3
    merged = ix.merge_lora(adapted)
    assert distance(stock(merged), right) < error
    assert not any("lora" in name for name in merged.graph.initializers)
    assert [value.name for value in merged.graph.outputs] == ["y"]
    gradients = ix.grad(adapted, straight_through=True).graph.outputs[1:]
    assert {value.name for value in gradients} == {f"{name}_grad" for name in FACTORS}


def test_a_merged_float_model_has_its_old_nodes_and_names():
    merged = ix.to_proto(ix.merge_lora(ix.with_weights(ix.lora(exported(), 4), FACTORS)))
    assert [(n.name, n.input, n.output) for n in merged.graph.node] == [
        (n.name, n.input, n.output) for n in exported().graph.node
    ]


def test_the_gradients_of_adapters_equal_differences():
    assert ex.check_gradients(ix.with_weights(ix.lora(exported(), 4), FACTORS), feeds={"x": X}).ok


@pytest.mark.parametrize("target", ["up", "net.up", "*.up.weight", "*u?"])
def test_targets_are_globs_of_readable_names(target):
    stored = ix.lora(exported(), targets=[target]).graph.initializers
    assert [name for name in stored if "lora_A" in name] == ["net.up.lora_A.weight"]


def test_weights_go_by_their_layer_in_wrt_and_inspect(tmp_path, capsys):
    def outputs(wrt):
        return [value.name for value in ix.grad(exported(), wrt=wrt).graph.outputs[1:]]

    assert outputs("net.down.weight") == ["net.down.weight_grad"]
    assert sorted(outputs("net.up.*")) == ["net.up.bias_grad", "net.up.weight_grad"]
    assert outputs("onnx::MatMul_9") == ["onnx::MatMul_9_grad"]
    ix.save(exported(), tmp_path / "m.onnx")
    assert main(["inspect", str(tmp_path / "m.onnx")]) == 0
    assert "net.up.weight (onnx::MatMul_7)" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ix.lora(exported(), targets="query"), "No linear layer matches 'query'.*net.up"),
        (lambda: ix.lora(exported(), 0), "rank"),
        (lambda: ix.lora(ix.lora(exported())), "adapters already"),
        (lambda: ix.merge_lora(exported()), "no adapters"),
        (lambda: ix.lora(ix.build({"y": ix.input("x", "float32", [1]) + 1})), "no linear layer"),
        (lambda: ex.save_adapter(ix.lora(exported()), "a.onnx_adapter"), "swappable=True"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(ix.Error, match=message):
        call()


def test_onnxruntime_swaps_a_saved_adapter_in(tmp_path):
    base = ix.lora(exported(), 4, swappable=True)
    ex.save_adapter(ix.with_weights(base, FACTORS), tmp_path / "a.onnx_adapter")
    adapter, options = onnxruntime.LoraAdapter(), onnxruntime.RunOptions()
    adapter.Load(str(tmp_path / "a.onnx_adapter"))
    options.add_active_adapter(adapter)
    session = onnxruntime.InferenceSession(ix.to_proto(base).SerializeToString())
    assert distance(session.run(None, {"x": X}, options)[0], by_hand(X, FACTORS, 1)) < 1e-5
    assert distance(session.run(None, {"x": X})[0], stock(exported())) < 1e-5


@pytest.mark.peers
def test_peft_files_are_checked_as_they_are_read(tmp_path):
    ex.save_adapter(ix.with_weights(ix.lora(exported(), 4, alpha=8), FACTORS), tmp_path)
    assert len(read_arrays(tmp_path / "adapter_model.safetensors")) == 4
    assert distance(stock(ix.lora(exported(), adapter=tmp_path)), by_hand(X, FACTORS, 2)) < 1e-5
    config = json.loads((path := tmp_path / "adapter_config.json").read_text())
    path.write_text(json.dumps(config | {"use_rslora": True}))
    assert distance(stock(ix.lora(exported(), adapter=tmp_path)), by_hand(X, FACTORS, 4)) < 1e-5
    for change, message in ({"use_dora": True}, "use_dora"), ({"r": 2}, "for another model"):
        path.write_text(json.dumps(config | change))
        with pytest.raises(ix.FileError, match=message):
            ix.lora(exported(), adapter=tmp_path)


@pytest.mark.peers
@pytest.mark.parametrize(
    "change", [{"init_lora_weights": "pissa_niter_4"}, {"layer_replication": [[0, 1]]}]
)
def test_an_adapter_for_changed_base_weights_is_refused(change, tmp_path):
    ex.save_adapter(ix.lora(exported(), 4), tmp_path)
    config = json.loads((path := tmp_path / "adapter_config.json").read_text())
    path.write_text(json.dumps(config | change))
    with pytest.raises(ix.FileError, match=next(iter(change))):
        ix.lora(exported(), adapter=tmp_path)


def parsed(nodes, names, opset=17, **weights):
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": {opset}]> g (float[n, 64] x) => (float[n, m] y)'
        f"{{{nodes}}}"
    )
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, weights.values(), weights))
    for node, name in zip(model.graph.node, names, strict=False):
        node.name = name
    return model


def trained(model):
    """With adapters that do something, and their paths."""
    adapted, rng = ix.lora(model, 2), np.random.default_rng(0)
    stored = {n: v for n, v in adapted.graph.initializers.items() if ".lora_" in n}
    factors = {n: rng.normal(0, 0.2, v.shape.numpy()) for n, v in stored.items()}
    paths = [name.removesuffix(".lora_A.weight") for name in stored if "lora_A" in name]
    return ix.with_weights(adapted, factors), paths


SQUARES = np.random.default_rng(1).normal(0, 0.1, (2, 64, 64)).astype("f")


@pytest.mark.parametrize(
    ("scopes", "second", "paths"),
    [
        (["fc", "fc_1"], 0, ["fc"]),
        (["fc", "fc_1"], 1, ["fc", "fc_1"]),
        (["fc", "tied"], 0, ["fc", "tied"]),
        (["cell", "cell"], 0, ["cell"]),
        (["cell", "cell"], 1, ["cell.matrix_0", "cell.matrix_1"]),
        (["a.0/a.0.1", "a.1/b/b.0"], 1, ["a.0.1", "a.1.b.0"]),
    ],
)
def test_each_layer_has_one_adapter(scopes, second, paths):
    names = [f"/{scope}/MatMul_{at}" for at, scope in enumerate(scopes)]
    nodes = "h = MatMul(x, val_0) y = MatMul(h, val_1)"
    adapted, found = trained(parsed(nodes, names, val_0=SQUARES[0], val_1=SQUARES[second]))
    assert found == paths
    assert distance(stock(ix.merge_lora(adapted)), stock(adapted)) < 1e-5


@pytest.mark.parametrize(
    ("opset", "nodes"),
    [
        (11, "v, rest = Split<axis=1, split=[24, 40]>(w)"),
        (13, "rest, v = Split<axis=1>(w)"),
        (13, "v = Slice(w, start, end, start)"),
        (13, "q = QuantizeLinear(w, scale, zero) v = DequantizeLinear(q, scale, zero)"),
        (13, "d = Div(w, scale) q = Cast<to=7>(d) c = Cast<to=1>(q) v = Mul(c, scale)"),
        (13, "d = Div(w, scale) q = Cast<to=7>(d) r = Div(q, end) v = Cast<to=1>(r)"),
    ],
)
def test_a_weight_that_the_file_computes_is_merged(opset, nodes):
    small = {"start": np.array([1]), "end": np.array([9]), "zero": np.array(3, "int8")}
    small["scale"] = np.array(0.001, "f")
    adapted, _ = trained(parsed(f"{nodes} y = MatMul(x, v)", [], opset, w=SQUARES[0], **small))
    found, right = (
        ex.Session(model, "reference").run({"x": X})["y"]
        for model in (ix.merge_lora(adapted), adapted)
    )
    assert distance(found, right) < 1e-5


def test_an_adapter_reads_what_its_layer_reads_after_a_rewrite():
    nodes = "h = Add(x, bias) y = MatMul(h, w)"
    model = parsed(nodes, ["/first/MatMul/part_1"], w=SQUARES[0], bias=W1[:, 0])
    a, b = FACTORS["net.up.lora_A.weight"], FACTORS["net.down.lora_B.weight"]
    adapted = ix.with_weights(ix.lora(model, 4), {"w.lora_A.weight": a, "w.lora_B.weight": b})
    assert distance(stock(adapted), (X + W1[:, 0]) @ (SQUARES[0] + (b @ a).T)) < 1e-5


def test_a_head_drops_the_adapters_of_what_it_replaces():
    adapted = ix.with_weights(ix.lora(exported(), 4), FACTORS)
    headed = ix.with_head(ix.with_head(adapted, 3), 2, of="h")
    assert distance(stock(ix.merge_lora(headed)), stock(headed)) < 1e-5
    assert len(ix.grad(headed).graph.outputs) == 1 + 2 + 2


@pytest.mark.peers
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, True])
def test_attention_and_a_layer_called_twice_from_pytorch(dynamo, tmp_path):
    import torch

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.fc, self.mha = torch.nn.Linear(64, 64), torch.nn.MultiheadAttention(64, 2)

        def forward(self, x):
            h = self.fc(self.fc(x[:, None]).tanh())
            return self.mha(h, h, h)[0]

    path = tmp_path / "m.onnx"
    torch.onnx.export(Net().eval(), (torch.tensor(X),), path, input_names=["x"], dynamo=dynamo)
    adapted, paths = trained(path)
    assert (len(paths), paths[0], paths[2]) == (3, "fc", "mha.out_proj")
    assert distance(stock(ix.merge_lora(adapted)), stock(adapted)) < 1e-5
