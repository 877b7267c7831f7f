"""Fine-tunes a saved model.

`fine_tuning.train` prepares the `subject`, reads one of the `sources` of batches, and runs the
`loop`, whose `steps` change the weights and whose `validator` picks the best of them.
"""

from executor.training.adapter_files import save_adapter
from executor.training.fine_tuning import train
from executor.training.results import TrainingResult
from executor.training.torch_bridge import to_torch

__all__ = ["TrainingResult", "save_adapter", "to_torch", "train"]
