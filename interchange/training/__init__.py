"""One step of training as one ONNX model."""

from interchange.passes.weights import with_weights
from interchange.training.layout import initial_state, trained_weights
from interchange.training.step import training_step

__all__ = ["initial_state", "trained_weights", "training_step", "with_weights"]
