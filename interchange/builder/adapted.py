"""What a model with LoRA adapters records of them in its metadata."""

import json
from dataclasses import asdict, dataclass, field

import onnx_ir as ir

from interchange.errors import ModelError

METADATA_KEY = "onnxloom.lora"
VERSION = 1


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
        model.metadata_props[METADATA_KEY] = json.dumps({"version": VERSION, **asdict(self)})

    @classmethod
    def of(cls, model: ir.Model) -> "Adapters | None":
        if METADATA_KEY not in model.metadata_props:
            return None
        try:
            fields = json.loads(model.metadata_props[METADATA_KEY])
            if (version := fields.pop("version")) != VERSION:
                raise ModelError(
                    f"The model's adapters have format version {version}, and this onnxloom reads "
                    f"{VERSION}. Upgrade onnxloom."
                )
            return cls(**fields)
        except (KeyError, ValueError, TypeError, AttributeError):
            raise ModelError(f"The model's metadata {METADATA_KEY} is damaged.") from None
