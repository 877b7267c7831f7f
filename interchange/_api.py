"""The public names of `interchange`. Whatever is listed here is supported for good."""

from interchange.errors import (
    BackendError,
    BuildError,
    Error,
    ExecutionError,
    FileError,
    GradientError,
    InputError,
    LimitError,
    ModelError,
)
from interchange.files import load, save, to_proto

__all__ = [
    "BackendError",
    "BuildError",
    "Error",
    "ExecutionError",
    "FileError",
    "GradientError",
    "InputError",
    "LimitError",
    "ModelError",
    "load",
    "save",
    "to_proto",
]
