"""Streaming, batching and decoding with saved models."""

from executor.sequences.batching import run_batched
from executor.sequences.generation import generate
from executor.sequences.series.api import run_series
from executor.sequences.stream import Stream

__all__ = ["Stream", "generate", "run_batched", "run_series"]
