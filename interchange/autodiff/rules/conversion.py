"""Gradients of changes of type."""

from typing import Any

from interchange.autodiff.dtypes import converted
from interchange.autodiff.registry import Gradients, discrete, vjp
from interchange.builder.value import Value

discrete("BitCast")


@vjp("Cast", "CastLike")
def cast(g: Value, y: Value, x: Value, like: Value | None = None, **_: Any) -> Gradients:
    return converted(g, x.dtype)
