"""The NumPy reference executor: a planner, a small interpreter, and kernels by family."""

__all__: list[str] = []
