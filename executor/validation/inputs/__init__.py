"""Feeds that a model accepts and that exercise it, derived from its graph."""

from executor.validation.inputs.search import generate_feeds

__all__ = ["generate_feeds"]
