"""Fine-tunes a saved model."""

from executor.training.loop import TrainingResult, train

__all__ = ["TrainingResult", "train"]
