"""Derivatives of expressions and of whole models, as more ONNX nodes."""

from interchange.autodiff import autograd, rules  # noqa: F401  (they register themselves)
from interchange.autodiff.models import grad, hessian, jacobian, jvp
from interchange.autodiff.registry import register_gradient
from interchange.autodiff.values import gradients

__all__ = ["grad", "gradients", "hessian", "jacobian", "jvp", "register_gradient"]
