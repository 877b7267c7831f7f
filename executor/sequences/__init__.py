"""Streaming, batching and decoding with saved models."""
