"""Gives Value its methods."""

from interchange.ops.methods import in_place, named, operators  # noqa: F401
