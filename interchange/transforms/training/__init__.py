"""One step of training as one ONNX model."""

from interchange.transforms.training.layout import initial_state, trained_weights
from interchange.transforms.training.modes import eval_mode
from interchange.transforms.training.step import training_step
from interchange.transforms.weights import with_weights

__all__ = ["eval_mode", "initial_state", "trained_weights", "training_step", "with_weights"]
