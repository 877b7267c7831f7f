"""The tensor functions under the name that PyTorch gives their module: `import ... as F`."""

from typing import TYPE_CHECKING

from interchange._lazy import unknown_names
from interchange.ops import *  # noqa: F403

if not TYPE_CHECKING:
    __getattr__ = unknown_names(globals())
