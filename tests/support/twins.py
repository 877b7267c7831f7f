"""PyTorch modules that compute what a published ONNX file computes, with the file's weights."""

import onnx

from tests.support.published import model_path


def stored_weights(model):
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def minilm_twin():
    """The BERT module, and for each of its parameters the name of that tensor in the file.

    The file holds the matrices of linear layers transposed, under names that start with `onnx::`.
    """
    import torch
    import transformers

    model = onnx.load(model_path("minilm"))
    stored = stored_weights(model)
    config = transformers.BertConfig(
        hidden_size=384, intermediate_size=1536, num_attention_heads=12, num_hidden_layers=6
    )
    module = transformers.BertModel(config, add_pooling_layer=False).eval()
    names = {name: name for name, _ in module.named_parameters()}
    for node in model.graph.node:
        if node.op_type == "MatMul" and node.input[1] in stored:
            names[".".join([*node.name.split("/")[1:-1], "weight"])] = node.input[1]
    with torch.no_grad():
        for name, parameter in module.named_parameters():
            array = stored[names[name]]
            parameter.copy_(torch.tensor(array if names[name] == name else array.T))
    return module, names
