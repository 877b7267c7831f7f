"""MiniLM as a sentence embedder, with its pooling inside the file: `python models/embedder.py`.

The members have the names of BERT in transformers, so its safetensors load as they are. It needs
the `hub` extra to fetch them, and no PyTorch.
"""

import onnx_ir as ir

import interchange as ix
from interchange import nn

REPOSITORY = "sentence-transformers/all-MiniLM-L6-v2"
WORDS, POSITIONS, WIDTH, HEADS, INNER, LAYERS, EPSILON = 30522, 512, 384, 12, 1536, 6, 1e-12


class Embeddings(nn.Module):
    def __init__(self) -> None:
        self.word_embeddings = nn.Embedding(WORDS, WIDTH)
        self.position_embeddings = nn.Embedding(POSITIONS, WIDTH)
        self.token_type_embeddings = nn.Embedding(2, WIDTH)
        self.LayerNorm = nn.LayerNorm(WIDTH, EPSILON)

    def forward(self, ids: ix.Value) -> ix.Value:
        places = (
            self.position_embeddings.weight[: ids.size(1)] + self.token_type_embeddings.weight[0]
        )
        return self.LayerNorm(self.word_embeddings(ids) + places)


class SelfAttention(nn.Module):
    def __init__(self) -> None:
        self.query, self.key, self.value = (nn.Linear(WIDTH, WIDTH) for _ in range(3))

    def forward(self, x: ix.Value, mask: ix.Value) -> ix.Value:
        projected = (layer(x) for layer in (self.query, self.key, self.value))
        heads = (y.reshape(*x.shape[:2], HEADS, WIDTH // HEADS).transpose(1, 2) for y in projected)
        return ix.scaled_dot_product_attention(*heads, mask).transpose(1, 2).reshape(x.shape)


class Residual(nn.Module):
    def __init__(self, inputs: int) -> None:
        self.dense, self.LayerNorm = nn.Linear(inputs, WIDTH), nn.LayerNorm(WIDTH, EPSILON)

    def forward(self, y: ix.Value, x: ix.Value) -> ix.Value:
        return self.LayerNorm(self.dense(y) + x)


class Layer(nn.Module):
    def __init__(self) -> None:
        self.attention = nn.ModuleDict({"self": SelfAttention(), "output": Residual(WIDTH)})
        self.intermediate = nn.ModuleDict({"dense": nn.Linear(WIDTH, INNER)})
        self.output = Residual(INNER)

    def forward(self, x: ix.Value, mask: ix.Value) -> ix.Value:
        x = self.attention["output"](self.attention["self"](x, mask), x)
        return self.output(ix.gelu(self.intermediate["dense"](x)), x)


class MiniLM(nn.Module):
    def __init__(self) -> None:
        self.embeddings = Embeddings()
        self.encoder = nn.ModuleDict({"layer": nn.ModuleList(Layer() for _ in range(LAYERS))})

    def forward(self, ids: ix.Value, mask: ix.Value) -> ix.Value:
        # As a finite bias, the mask lets onnxruntime's transformer optimiser fuse attention.
        x, bias = self.embeddings(ids), (1 - mask[:, None, None].float()) * -10000
        for layer in self.encoder["layer"]:
            x = layer(x, bias)
        return x


def embedder(checkpoint: str, *, pooled: bool = True) -> ir.Model:
    """Gives the `embedding` of each sentence, of length 1, or else the `hidden` states."""
    module = MiniLM()
    missing, _ = module.load_state_dict(checkpoint, strict=False)  # BERT's pooler is not needed.
    assert not missing, missing
    ids, mask = (
        ix.input(name, "int64", ["batch", "time"]) for name in ("input_ids", "attention_mask")
    )
    hidden = module(ids, mask)
    if not pooled:
        return ix.build({"hidden": hidden})
    return ix.build({"embedding": ix.normalize((hidden * mask[..., None]).sum(1), dim=1)})


def fetch() -> str:
    from huggingface_hub import hf_hub_download

    return hf_hub_download(REPOSITORY, "model.safetensors")


if __name__ == "__main__":
    ix.save(embedder(fetch()), "embedder.onnx")
    print("Wrote embedder.onnx")
