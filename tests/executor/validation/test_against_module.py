"""The layer of a PyTorch module that its export gets wrong. Each fault is planted, so known."""

import copy
import inspect
import json

import numpy as np
import onnx
import onnxruntime
import pytest

import executor as ex
from executor.validation.report import from_dict

pytestmark = [pytest.mark.peers, pytest.mark.filterwarnings("ignore")]
EXPORTERS = pytest.mark.parametrize("dynamo", [False, True], ids=["traced", "dynamo"])


@pytest.fixture(scope="module")
def torch():
    import torch

    return torch


@pytest.fixture
def network(torch):
    """A small ResNet, with an in-place activation that is called twice in each block."""
    nn = torch.nn

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv1, self.conv2 = (nn.Conv2d(8, 8, 3, padding=1, bias=False) for _ in "12")
            self.bn1, self.bn2 = nn.BatchNorm2d(8), nn.BatchNorm2d(8)
            self.relu, self.extra = nn.ReLU(inplace=True), nn.Identity()

        def forward(self, x):
            y = self.bn2(self.conv2(self.extra(self.relu(self.bn1(self.conv1(x))))))
            y += x
            return self.relu(y)

    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem = nn.Conv2d(3, 8, 3)
            self.blocks = nn.Sequential(Block(), Block(), Block())
            self.hidden, self.head = nn.Linear(8, 8), nn.Linear(8, 5)

        def forward(self, x):
            return self.head(torch.tanh(self.hidden(self.blocks(self.stem(x)).mean((2, 3)))))

    torch.manual_seed(0)
    module = Network()
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            for x in layer.weight, layer.bias, layer.running_mean, layer.running_var:
                x.data.uniform_(0.5, 1.5)
    return module.eval()


@pytest.fixture
def exported(torch, tmp_path):
    def export(module, dynamo, **options):
        x, path = torch.randn(2, 3, 8, 8), tmp_path / "model.onnx"
        free = (
            {"dynamic_shapes": ({0: "batch"},)} if dynamo else {"dynamic_axes": {"x": {0: "batch"}}}
        )
        torch.onnx.export(module, (x,), path, input_names=["x"], dynamo=dynamo, **free, **options)
        return path

    return export


def layer_with(torch, forward):
    return type("Planted", (torch.nn.Module,), {"forward": lambda self, x: forward(x)})().eval()


def blamed(path, module):
    report = ex.compare(path, module)
    assert not report.ok
    return report.faults[0].layer, report.faults[0].diagnosis


@EXPORTERS
def test_a_true_export_passes_with_every_layer_agreeing(network, exported, dynamo):
    report = ex.compare(exported(network, dynamo), network)
    assert report.ok, report.faults
    assert {"", "stem", "blocks.1", "head"} <= {layer.name for layer in report.layers}
    assert all(layer.agrees for layer in report.layers)


@EXPORTERS
@pytest.mark.parametrize("name", ["stem", "blocks.1.conv2", "blocks.2.bn1", "hidden"])
def test_a_stale_weight_is_found(torch, network, exported, dynamo, name):
    path = exported(network, dynamo)
    weight = network.get_submodule(name).weight.data
    weight += 0.1 * torch.randn_like(weight)
    assert blamed(path, network) == (name, "stale-weight")


@EXPORTERS
def test_a_transposed_weight_is_found(network, exported, dynamo):
    path = exported(network, dynamo)
    network.hidden.weight.data = network.hidden.weight.data.T.clone()
    assert blamed(path, network) == ("hidden", "transposed-weight")


def test_the_layer_is_found_in_a_fused_file_without_names(torch, network, exported, tmp_path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(exported(network, True), options)
    model = onnx.load(tmp_path / "fused.onnx")
    assert "FusedConv" in {node.op_type for node in model.graph.node}
    for node in model.graph.node:
        node.ClearField("name")
        node.ClearField("metadata_props")
    assert ex.compare(model, network).ok
    network.blocks[1].conv1.weight.data += 0.05 * torch.randn(8, 8, 3, 3)
    assert blamed(model, network)[0] == "blocks.1.conv1"


@EXPORTERS
def test_a_forward_that_differs_under_export_is_found_with_its_line(
    torch, network, exported, dynamo
):
    def forward(x):
        return x * 1.5 if torch.onnx.is_in_onnx_export() else x * 1.25

    network.blocks[1].extra = layer_with(torch, forward)
    fault = ex.compare(exported(network, dynamo), network).faults[0]
    assert (fault.layer, fault.diagnosis) == ("blocks.1.extra", "export-mode")
    assert fault.source.endswith(f"test_against_module.py:{inspect.getsourcelines(forward)[1] + 1}")


def test_a_branch_on_a_value_is_found_frozen(torch, network, exported):
    network.blocks[0].extra = layer_with(torch, lambda x: x / 2 if x.max() > 8 else x + 1)
    assert blamed(exported(network, False), network) == ("blocks.0.extra", "frozen-branch")


def test_a_branch_on_a_size_is_found_frozen(torch, network, exported):
    network.blocks[1].extra = layer_with(torch, lambda x: x / 2 if x.shape[0] > 9 else x + 1)
    assert blamed(exported(network, False), network) == ("blocks.1.extra", "frozen-branch")


@pytest.mark.parametrize(
    "forward",
    [lambda x: x / len(x), lambda x: x.reshape(len(x), -1).tanh().reshape(len(x), 8, 6, 6)],
)
def test_a_baked_size_is_found(torch, network, exported, forward):
    network.blocks[2].extra = layer_with(torch, forward)
    assert blamed(exported(network, False), network) == ("blocks.2.extra", "fixed-size")


@EXPORTERS
def test_a_layer_left_in_training_mode_is_found_and_left_as_it_was(network, exported, dynamo):
    path = exported(network, dynamo)
    before = copy.deepcopy(network.blocks[1].bn2.train().state_dict())
    assert blamed(path, network) == ("blocks.1.bn2", "training-mode")
    for key, tensor in network.blocks[1].bn2.state_dict().items():
        np.testing.assert_array_equal(tensor, before[key])


def test_the_tree_of_layers_is_shown_and_stored(network, exported, tmp_path):
    path = exported(network, True)
    network.hidden.bias.data += 1
    report = ex.compare(path, network)
    report.write_html(tmp_path / "report.html")
    assert "hidden" in str(report)
    assert "blocks" in (tmp_path / "report.html").read_text()
    stored = from_dict(json.loads(json.dumps(report.to_dict())))
    assert (stored.layers, stored.faults[0].layer) == (report.layers, "hidden")
    assert {x.name: x.agrees for x in stored.layers if x.name in ("stem", "hidden")} == {
        "stem": True,
        "hidden": False,
    }


@EXPORTERS
def test_export_checks_what_it_writes(torch, network, tmp_path, dynamo):
    x, path = torch.randn(2, 3, 8, 8), tmp_path / "model.onnx"
    report = ex.export(network, (x,), path, dynamo=dynamo)
    assert report.ok
    assert len(report.samples) > 1
    network.blocks[0].extra = layer_with(torch, lambda x: x + int(torch.onnx.is_in_onnx_export()))
    with pytest.raises(ex.ExportError, match=r"blocks\.0\.extra"):
        ex.export(network, (x,), path, dynamo=dynamo)


@pytest.mark.parametrize("family", ["ModernBert", "Gemma3Text"])
def test_a_language_model_may_differ_at_its_padding(torch, tmp_path, family):
    import transformers

    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 3, "vocab_size": 99}
    own = (
        {"local_attention": 4} if family == "ModernBert" else {"sliding_window": 3, "head_dim": 16}
    )
    config = getattr(transformers, f"{family}Config")(
        **sizes,
        **own,
        num_attention_heads=2,
        num_key_value_heads=1,
        pad_token_id=0,
        use_cache=False,
    )
    torch.manual_seed(0)
    module = getattr(transformers, f"{family}Model")(config).eval()
    feeds = {"input_ids": torch.randint(1, 99, (2, 9)), "attention_mask": torch.ones(2, 9).long()}
    free = {name: {0: "batch", 1: "time"} for name in feeds}
    report = ex.export(module, (), tmp_path / "model.onnx", kwargs=feeds, dynamic_shapes=free)
    assert report.ok
    assert len(report.samples) > 3
