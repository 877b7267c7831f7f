"""Computes values that are still expressions."""

__all__: list[str] = []
