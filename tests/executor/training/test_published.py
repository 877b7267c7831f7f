"""Adapters from PEFT on the files that are deployed, beside PyTorch on the float model."""

import numpy as np
import onnx
import pytest

import executor as ex
import interchange as ix
from tests.support.published import model_feeds, model_path
from tests.support.published_folders import folder_path

# The quantised files are off by 0.2 before any adapter, which sets their bounds.
pytestmark = pytest.mark.peers
MINILM, SMOL = "sentence-transformers/all-MiniLM-L6-v2", "HuggingFaceTB/SmolLM2-135M-Instruct"


def with_adapters(module, folder, targets):
    import peft
    import torch

    torch.manual_seed(0)
    module = peft.get_peft_model(module, peft.LoraConfig(r=4, lora_alpha=8, target_modules=targets))
    for name, weight in module.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(weight, 0, 0.02)
    module.save_pretrained(folder)
    return module.eval()


def distance(found, right):
    found, right = (np.concatenate([np.ravel(x) for x in side]) for side in (found, right))
    return np.linalg.norm(found - right) / np.linalg.norm(right)


def errors(module, model, feeds, output):
    """Of the output, of the adapters' gradients, and of the merged model's output."""
    import torch

    y = module(**{k: torch.tensor(feeds[k]) for k in ("input_ids", "attention_mask")})[output]
    seed = torch.randn(y.shape) * torch.tensor(feeds["attention_mask"])[..., None]
    named = {n: p for n, p in module.named_parameters() if p.requires_grad}
    right = dict(zip(named, torch.autograd.grad(y, list(named.values()), seed), strict=True))
    backward = ix.grad(model, of=output, straight_through=True)
    found = ex.Session(backward).run(feeds | {f"{output}_grad": seed})
    names = (n.removeprefix("base_model.model.").replace(".default", "") for n in right)
    merged = ex.Session(ix.merge_lora(model)).run(feeds)[output]
    is_real = feeds["attention_mask"] > 0
    return (
        distance([found[output][is_real]], [y.detach()[is_real]]),
        distance([found[f"{name}_grad"] for name in names], right.values()),
        distance([merged[is_real]], [y.detach()[is_real]]),
    )


@pytest.mark.parametrize(
    ("form", "most"), [("float", 1e-4), ("fused", 1e-4), ("int8", 0.3), ("fused int8", 0.3)]
)
def test_minilm(form, most, tmp_path):
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers import optimizer
    from transformers import AutoModel

    module = AutoModel.from_pretrained(MINILM, add_pooling_layer=False)
    module = with_adapters(module, tmp_path, ["query", "value", "dense"])
    source = model_path("minilm_quantized" if form == "int8" else "minilm")
    if "fused" in form:
        source = optimizer.optimize_model(str(source), "bert", 12, 384).model
        assert sum(node.op_type == "Attention" for node in source.graph.node) == 6
    if form == "fused int8":
        narrow = {"per_channel": True, "reduce_range": True}
        types = {"DefaultTensorType": onnx.TensorProto.FLOAT}
        quantize_dynamic(source, source := tmp_path / "int8.onnx", extra_options=types, **narrow)
        assert sum(node.op_type == "QAttention" for node in ix.lora(source).graph) == 6
    feeds = model_feeds("minilm")
    feeds["token_type_ids"] *= 0
    found = errors(module, ix.lora(source, adapter=tmp_path), feeds, "last_hidden_state")
    assert max(found) < most


@pytest.mark.parametrize(("name", "most"), [("smol-fp32", 1e-4), ("smol-int4", 0.65)])
def test_smollm(name, most, tmp_path):
    import torch
    from transformers import AutoModelForCausalLM

    module = AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32)
    module = with_adapters(module, tmp_path, ["q_proj", "v_proj", "o_proj", "down_proj"])
    ids = np.array([ex.load_pipeline(folder_path(name)).codec.encode("The sky is blue because")])
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    empty = np.zeros((1, 3, 0, 64), np.float32)
    feeds |= {f"past_key_values.{n}.{k}": empty for n in range(30) for k in ("key", "value")}
    found = errors(module, ix.lora(folder_path(name), adapter=tmp_path), feeds, "logits")
    assert max(found) < most


def test_peft_reads_what_was_trained_here_and_the_losses_are_its_own(tmp_path):
    import peft
    import torch
    from transformers import AutoModel

    start = ix.lora(model_path("minilm"), 4, alpha=8, targets=["query", "value"])
    feeds = model_feeds("minilm")
    feeds["token_type_ids"] *= 0
    target = np.zeros((*feeds["input_ids"].shape, 384), np.float32)
    result = ex.train(start, [feeds | {"target": target}] * 4, "mse", lr=3e-3)
    ex.save_adapter(start, tmp_path)
    base = AutoModel.from_pretrained(MINILM, add_pooling_layer=False)
    module = peft.PeftModel.from_pretrained(base, tmp_path, is_trainable=True).eval()
    optimizer, right = torch.optim.AdamW(module.parameters(), 3e-3), []
    for _ in range(4):
        optimizer.zero_grad()
        loss = module(**{name: torch.tensor(x) for name, x in feeds.items()})[0].square().mean()
        loss.backward()
        optimizer.step()
        right.append(loss.item())
    np.testing.assert_allclose(result.losses, right, rtol=1e-4)
    assert right[-1] < 0.98 * right[0]


def test_a_merged_encoder_decoder_learns_an_answer(tmp_path):
    records = [{"prompt": "Who keeps the lighthouse?", "completion": "Marta and her goat"}]
    ex.train(folder_path("t5"), records, lora=4, lr=3e-3, epochs=25).save(tmp_path / "t5")
    assert ex.generate(tmp_path / "t5", records[0]["prompt"]).strip() == "Marta and her goat"


def test_onnxruntime_genai_runs_a_folder_with_adapters(tmp_path):
    import onnxruntime_genai as og

    records = [{"prompt": "The keeper is", "completion": " Marta Goatherd"}]
    ex.train(folder_path("smol-int4"), records, lora=8, lr=2e-3, epochs=8).save(tmp_path / "new")
    model = og.Model(str(tmp_path / "new"))
    tokenizer, generator = og.Tokenizer(model), og.Generator(model, og.GeneratorParams(model))
    generator.append_tokens(tokenizer.encode("The keeper is"))
    for _ in range(3):
        generator.generate_next_token()
    assert tokenizer.decode(generator.get_sequence(0)).startswith("The keeper is Marta Go")
