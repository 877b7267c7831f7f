"""LoRA: low-rank adapters beside the linear layers of a model.

`projections` finds the layers in whatever form the file has them, `inserting` and `merging` change
the model, and `peft` translates to and from the files of Hugging Face's PEFT.
"""

from interchange.transforms.adapters.inserting import lora
from interchange.transforms.adapters.merging import merge_lora

__all__ = ["lora", "merge_lora"]
