"""Recurrent layers in the layouts of nGraph, cuDNN, PyTorch and Keras."""

__all__: list[str] = []
