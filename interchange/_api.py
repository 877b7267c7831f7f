"""The public names of `interchange`. Whatever is listed here is supported for good."""

# ruff: noqa: F401, F403
from interchange import op
from interchange.autodiff import *
from interchange.builder.expression import name_scope
from interchange.builder.leaves import constant, input, parameter
from interchange.builder.lowering import build
from interchange.builder.value import Value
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
from interchange.examples import example_path
from interchange.files import load, save, to_proto
from interchange.limits import set_limits, time_limit
from interchange.ops import *
from interchange.passes.state import expose_state
from interchange.recurrent import *
from interchange.streaming import streaming_metadata
from interchange.training import *

__all__ = [name for name in dir() if not name.startswith("_")]
