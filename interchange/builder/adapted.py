"""What a model with LoRA adapters records of them in its metadata."""

from dataclasses import asdict, dataclass, field

import onnx_ir as ir

from interchange.files.metadata import encode_entry, read_entry

METADATA_KEY = "onnxloom.lora"


def factor_names(path: str) -> tuple[str, str]:
    """The tensors A [rank, inputs] and B [outputs, rank] of a layer's adapter, as PEFT has them."""
    return f"{path}.lora_A.weight", f"{path}.lora_B.weight"


@dataclass
class Adapters:
    rank: int
    alpha: float
    paths: list[str]
    sums: dict[str, list[str]] = field(default_factory=dict)
    """For each tensor that adapters are added to, by the name of the sum, their layers."""
    also_trained: list[str] = field(default_factory=list)

    @property
    def weights(self) -> list[str]:
        """All that is trained by default."""
        return [*(name for path in self.paths for name in factor_names(path)), *self.also_trained]

    def store(self, model: ir.Model) -> None:
        model.metadata_props[METADATA_KEY] = encode_entry(asdict(self))

    @classmethod
    def of(cls, model: ir.Model) -> "Adapters | None":
        remedy = "Add the adapters again with interchange.lora."
        return read_entry(model, METADATA_KEY, lambda fields: cls(**fields), remedy)
