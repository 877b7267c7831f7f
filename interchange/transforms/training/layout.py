"""Which tensors of a training step are its state, as the step's own metadata records it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass

import numpy as np
import onnx_ir as ir

from interchange.arguments import typechecked
from interchange.errors import InputError, ModelError, listing
from interchange.files import ModelLike, as_model
from interchange.files.metadata import encode_entry, read_entry
from interchange.tensors import Array
from interchange.transforms.weights import read_weights

METADATA_KEY = "onnxloom.training"


@dataclass(frozen=True)
class StepLayout:
    loss: str
    weights: list[str]
    state: dict[str, str]
    """For each input of state, weights included, the output that holds its next value."""

    def store(self, step: ir.Model) -> None:
        step.metadata_props[METADATA_KEY] = encode_entry(asdict(self))

    @classmethod
    def of(cls, step: ir.Model) -> "StepLayout":
        remedy = "Make the step again with interchange.training_step."
        if layout := read_entry(step, METADATA_KEY, lambda fields: cls(**fields), remedy):
            return layout
        raise ModelError("This model was not made by interchange.training_step.")


def initial_state(step: ModelLike, model: ModelLike) -> dict[str, Array]:
    """The first feeds for a training step's state: the model's weights, and zeros for the rest."""
    step = as_model(step)
    layout = StepLayout.of(step)
    state = read_weights(model, layout.weights)
    for value in step.graph.inputs:
        if value.name in layout.state and value.name not in state:
            assert value.shape is not None
            assert value.dtype is not None
            state[value.name] = np.zeros(value.shape.numpy(), value.dtype.numpy())
    return state


@typechecked
def trained_weights(step: ModelLike, results: Mapping[str, Array]) -> dict[str, Array]:
    """The weights among a training step's results, under their names in the inference model."""
    layout = StepLayout.of(as_model(step))
    outputs = {name: layout.state[name] for name in layout.weights}
    if missing := [output for output in outputs.values() if output not in results]:
        raise InputError(f"These are not the step's results: they lack {listing(missing)}.")
    return {name: results[output] for name, output in outputs.items()}
