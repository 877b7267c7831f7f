"""Imports optional dependencies on use."""

from importlib import import_module
from typing import Any

from interchange.errors import BackendError


def require(module: str, extra: str) -> Any:
    """An optional module, or an error that names the extra which installs it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise BackendError(
            f"This needs {module}, which cannot be imported ({error}). Install onnxloom's "
            f'{extra!r} extra: pip install ".[{extra}]" in its folder.'
        ) from error
