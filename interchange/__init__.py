"""Build, rewrite and differentiate ONNX models. The `executor` package runs them."""

from typing import TYPE_CHECKING

from interchange._lazy import lazy_exports

if TYPE_CHECKING:
    from interchange._api import *  # noqa: F403
    from interchange.ops import *  # noqa: F403  (mypy cannot follow `__all__ +=`)
else:
    __getattr__, __dir__ = lazy_exports(globals())
