"""The NumPy reference executor: a planner, a small interpreter, and kernels by family."""

from executor.reference.custom import register_kernel

__all__ = ["register_kernel"]
