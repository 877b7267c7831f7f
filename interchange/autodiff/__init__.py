"""Derivatives of expressions and of whole models, as more ONNX nodes."""

from interchange.autodiff.models import grad
from interchange.autodiff.values import gradients

__all__ = ["grad", "gradients"]
