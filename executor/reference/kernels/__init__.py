"""NumPy kernels, one module for each family of operators. `lookup` imports them all."""
