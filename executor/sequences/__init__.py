"""Streaming, batching, decoding and training of saved models."""

__all__: list[str] = []
