"""Tensor functions under PyTorch's names, one module for each family."""

from interchange.ops import methods  # noqa: F401  (gives Value its methods)
from interchange.ops.elementwise import add, div, mul, neg, sub
from interchange.ops.linear_algebra import matmul

__all__ = ["add", "div", "matmul", "mul", "neg", "sub"]
