"""The public names of `interchange`. Whatever is listed here is supported for good."""

from inspect import isfunction

from interchange import nn, op, ops
from interchange.autodiff import grad, gradients, hessian, jacobian, jvp, register_gradient
from interchange.builder.building import build
from interchange.builder.expression import name_scope
from interchange.builder.leaves import constant, input, parameter
from interchange.builder.value import Value
from interchange.errors import (
    BackendError,
    BuildError,
    DecodingWarning,
    Error,
    ExecutionError,
    FileError,
    GradientError,
    GradientWarning,
    InputError,
    LimitError,
    ModelError,
)
from interchange.examples import example_path
from interchange.files import load, save, to_proto
from interchange.limits import set_limits, time_limit
from interchange.ops import *  # noqa: F403  (the tensor functions)
from interchange.recurrent import (
    cudnn_pack_params,
    cudnn_params_size,
    cudnn_rnn,
    cudnn_rnn_backprop,
    cudnn_unpack_params,
    gru_sequence,
    keras_rnn,
    leaky_relu_grad,
    lstm_sequence,
    rnn_sequence,
    torch_rnn,
)
from interchange.signatures import signature, signature_metadata
from interchange.signatures.streaming import streaming_metadata
from interchange.transforms.adapters import lora, merge_lora
from interchange.transforms.extraction import extract
from interchange.transforms.heads import with_head
from interchange.transforms.state import expose_state
from interchange.transforms.streaming import make_streaming
from interchange.transforms.training import (
    eval_mode,
    initial_state,
    trained_weights,
    training_step,
    with_weights,
)

__all__ = [
    "BackendError",
    "BuildError",
    "DecodingWarning",
    "Error",
    "ExecutionError",
    "FileError",
    "GradientError",
    "GradientWarning",
    "InputError",
    "LimitError",
    "ModelError",
    "Value",
    "build",
    "constant",
    "cudnn_pack_params",
    "cudnn_params_size",
    "cudnn_rnn",
    "cudnn_rnn_backprop",
    "cudnn_unpack_params",
    "eval_mode",
    "example_path",
    "expose_state",
    "extract",
    "grad",
    "gradients",
    "gru_sequence",
    "hessian",
    "initial_state",
    "input",
    "jacobian",
    "jvp",
    "keras_rnn",
    "leaky_relu_grad",
    "load",
    "lora",
    "lstm_sequence",
    "make_streaming",
    "merge_lora",
    "name_scope",
    "nn",
    "op",
    "parameter",
    "register_gradient",
    "rnn_sequence",
    "save",
    "set_limits",
    "signature",
    "signature_metadata",
    "streaming_metadata",
    "time_limit",
    "to_proto",
    "torch_rnn",
    "trained_weights",
    "training_step",
    "with_head",
    "with_weights",
]
__all__ += [name for name, member in vars(ops).items() if isfunction(member)]
