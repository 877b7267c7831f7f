"""A layer as one LSTM, GRU or RNN node."""

import numpy as np

from interchange.builder.calls import apply
from interchange.builder.expression import name_scope
from interchange.builder.value import producer
from interchange.recurrent.cells import Values
from interchange.recurrent.layer import RNN, Layer
from interchange.recurrent.unrolled import Unrolled


def run(layer: Layer, name: str | None = None) -> Values:
    """A layer's Y and final states: from the fused operator, wherever onnxruntime can run that."""
    if not _is_fusable(layer):
        with name_scope(name or layer.kind.op_type.lower()):
            return Unrolled(layer).forward()[0]
    activations = layer.activations
    names = tuple(activation.name for activation in activations)
    is_default = names == layer.kind.activations * len(layer.reversals)
    attributes = {
        "activations": None if is_default else names,
        "activation_alpha": [a.alpha for a in activations if a.alpha is not None] or None,
        "activation_beta": [a.beta for a in activations if a.beta is not None] or None,
        "clip": layer.clip,
        "direction": layer.direction,
        "hidden_size": layer.hidden_size,
        "input_forget": layer.input_forget or None,
        "linear_before_reset": layer.linear_before_reset or None,
    }
    inputs = [layer.x, layer.w, layer.r, layer.b, layer.lengths, *layer.states, layer.peepholes]
    outputs = apply(layer.kind.op_type, inputs, attributes, 1 + layer.kind.states)
    call = producer(outputs[0])
    call.name = call.prefix + name if name else None
    return outputs


def _is_fusable(layer: Layer) -> bool:
    # onnxruntime's RNN finds an alpha by direction, which fails unless both directions take one.
    is_mixed = layer.kind is RNN and len({a.name for a in layer.activations}) > 1
    has_alpha = any(a.alpha is not None for a in layer.activations)
    return layer.x.dtype != np.float64 and not (is_mixed and has_alpha)
