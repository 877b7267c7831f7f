"""The backends that run models, behind one small interface."""

from executor.runtimes.availability import list_backends
from executor.runtimes.base import Description, Runtime, Settings

__all__ = ["Description", "Runtime", "Settings", "list_backends"]
