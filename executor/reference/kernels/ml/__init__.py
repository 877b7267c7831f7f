"""The ai.onnx.ml domain: classical models and their preprocessing."""

from functools import partial

from executor.reference.registry import kernel

ml_kernel = partial(kernel, domain="ai.onnx.ml")
