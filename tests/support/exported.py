"""Hugging Face models as PyTorch modules on plain tensors, and their `torch.onnx.export`."""

REPOSITORIES = {
    "microsoft_resnet50": "microsoft/resnet-50",
    "distilgpt2": "distilbert/distilgpt2",
    "whisper_tiny": "openai/whisper-tiny",
}
GPT2_CACHE = tuple(f"{layer}.{kind}" for layer in range(6) for kind in ("key", "value"))


def pretrained(name):
    """The transformers model, in evaluation mode."""
    import transformers

    loader = {
        "microsoft_resnet50": transformers.AutoModelForImageClassification,
        "distilgpt2": transformers.AutoModelForCausalLM,
        "whisper_tiny": transformers.AutoModelForSpeechSeq2Seq,
    }[name]
    return loader.from_pretrained(REPOSITORIES[name]).eval()


def torch_module(name):
    """The exported module: it maps the inputs of the file, in order, to a tuple of outputs."""
    import torch

    call = {"microsoft_resnet50": _classify, "distilgpt2": _decode, "whisper_tiny": _transcribe}

    class Exported(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = pretrained(name)

        def forward(self, *inputs):
            return call[name](self.model, *inputs)

    return Exported().eval()


def _classify(model, pixel_values):
    return (model(pixel_values).logits,)


def _decode(model, input_ids, attention_mask, position_ids, *past):
    from transformers import DynamicCache

    result = model(
        input_ids,
        attention_mask=attention_mask,
        position_ids=position_ids,
        past_key_values=DynamicCache(zip(past[::2], past[1::2], strict=True)),
        use_cache=True,
    )
    layers = result.past_key_values.layers
    return result.logits, *(x for layer in layers for x in (layer.keys, layer.values))


def _transcribe(model, input_features, decoder_input_ids):
    return (model(input_features, decoder_input_ids=decoder_input_ids, use_cache=False).logits,)


def export(name, path):
    """Writes the model as one file, with its weights embedded."""
    import torch

    inputs, outputs = _signature(name)
    torch.onnx.export(
        torch_module(name),
        tuple(example for example, _ in inputs.values()),
        path,
        input_names=list(inputs),
        output_names=outputs,
        dynamic_shapes=(tuple(axes for _, axes in inputs.values()),),
        external_data=False,
        verbose=False,
    )


def _signature(name):
    """Each input's example and dynamic axes, and the names of the outputs."""
    import torch

    def ones(*shape):
        return torch.ones(shape, dtype=torch.int64)

    if name == "microsoft_resnet50":
        return {"pixel_values": (torch.zeros(2, 3, 224, 224), {0: "batch"})}, ["logits"]
    if name == "whisper_tiny":
        return {
            "input_features": (torch.zeros(1, 80, 3000), None),
            "decoder_input_ids": (ones(1, 4), {1: "tokens"}),
        }, ["logits"]
    inputs = {
        "input_ids": (ones(2, 5), {0: "batch", 1: "tokens"}),
        "attention_mask": (ones(2, 8), {0: "batch", 1: "total"}),
        "position_ids": (ones(2, 5), {0: "batch", 1: "tokens"}),
    }
    for key in GPT2_CACHE:
        inputs[f"past_key_values.{key}"] = torch.zeros(2, 12, 3, 64), {0: "batch", 2: "past"}
    return inputs, ["logits", *(f"present.{key}" for key in GPT2_CACHE)]
