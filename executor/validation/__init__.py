"""Checks that runtimes agree, and names the node at fault."""

__all__: list[str] = []
