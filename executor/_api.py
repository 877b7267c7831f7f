"""The public names of `executor`. Whatever is listed here is supported for good."""

from executor.evaluation import *  # noqa: F403
from executor.gradient_check import *  # noqa: F403
from executor.reference import *  # noqa: F403
from executor.runtimes import *  # noqa: F403
from executor.sequences import *  # noqa: F403
from executor.session import Session  # noqa: F401
from executor.training import *  # noqa: F403
from executor.validation import *  # noqa: F403

__all__ = [name for name in dir() if not name.startswith("_")]
