"""Feeds that a model accepts and that exercise it, derived from its graph."""

from executor.validation.inputs.search import Generator, generate_feeds

__all__ = ["Generator", "generate_feeds"]
