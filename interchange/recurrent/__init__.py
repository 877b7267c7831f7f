"""Recurrent layers in the layouts of nGraph, cuDNN, PyTorch and Keras."""

from interchange.recurrent.cudnn import cudnn_rnn, cudnn_rnn_backprop
from interchange.recurrent.cudnn_params import (
    cudnn_pack_params,
    cudnn_params_size,
    cudnn_unpack_params,
)
from interchange.recurrent.keras import keras_rnn
from interchange.recurrent.leaky_relu import leaky_relu_grad
from interchange.recurrent.ngraph import gru_sequence, lstm_sequence, rnn_sequence
from interchange.recurrent.pytorch import torch_rnn

__all__ = [
    "cudnn_pack_params",
    "cudnn_params_size",
    "cudnn_rnn",
    "cudnn_rnn_backprop",
    "cudnn_unpack_params",
    "gru_sequence",
    "keras_rnn",
    "leaky_relu_grad",
    "lstm_sequence",
    "rnn_sequence",
    "torch_rnn",
]
