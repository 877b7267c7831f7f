"""Recurrent layers in the layouts of nGraph, cuDNN, PyTorch and Keras."""

from interchange.recurrent.ngraph import gru_sequence, lstm_sequence, rnn_sequence

__all__ = ["gru_sequence", "lstm_sequence", "rnn_sequence"]
