"""Functions of each element, with broadcasting and PyTorch's type promotion."""
