"""Helpers for the tests of recurrent layers."""

import numpy as np
import onnx

import executor as ex
import interchange as ix
from tests.support.nodes import assert_same

_NAMES = "Affine Elu HardSigmoid LeakyRelu Relu ScaledTanh Sigmoid Softplus Softsign Tanh"
# The cells share their activations. Affine is the one whose slope is a number, not a tensor.
ACTIVATIONS = [
    *(("lstm", name) for name in (*_NAMES.split(), "ThresholdedRelu")),
    *((cell, name) for cell in ("gru", "rnn") for name in ("Affine", "HardSigmoid")),
]


def normal(rng, *shape):
    return (0.6 * rng.standard_normal(shape)).astype(np.float32)


def assert_computes(outputs, feeds, expected, backends=("reference", "cpu"), **tolerances):
    """Builds a valid model from a list of values, and checks it on each backend."""
    model = ix.build({f"out{index}": value for index, value in enumerate(outputs)})
    onnx.checker.check_model(ix.to_proto(model), full_check=True)
    for backend in backends:
        results = ex.Session(model, backend).run(feeds).values()
        for actual, wanted in zip(results, expected, strict=True):
            assert_same(actual, wanted, **tolerances)
    return model


def op_types(model):
    return [node.op_type for node in model.graph.all_nodes()]


def run_torch(module, x, state=None, lengths=None):
    """The module's output and states as a flat list, on a packed batch if there are lengths."""
    from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

    if lengths is None:
        y, final = module(x, state)
    else:
        first = module.batch_first
        y, final = module(pack_padded_sequence(x, lengths, first, enforce_sorted=False), state)
        y, _ = pad_packed_sequence(y, first, total_length=x.shape[first])
    return flattened((y, final))


def flattened(result):
    y, final = result
    return [y, *final] if isinstance(final, tuple) else [y, final]
