"""One function for each ONNX operator, with its attributes as keywords: see `builder.op`."""

from interchange.builder.op import *  # noqa: F403
from interchange.builder.op import __all__ as __all__
