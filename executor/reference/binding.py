"""Binds a node's attributes to a kernel, so that running it is one call on its inputs."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from inspect import Parameter
from typing import Any

import numpy as np

from executor.reference.registry import Kernel
from interchange.errors import listing


def bind(
    kernel: Kernel,
    attributes: Mapping[str, Any],
    offered: Mapping[str, Any],
    constants: Sequence[Any],
) -> Callable[..., Any]:
    """The kernel as a function of the node's inputs.

    Every one of `attributes` must be taken; `offered` values are passed only if asked for.
    `constants` has an entry for each input: its value, or None if it is not known yet.
    """
    parameters = kernel.signature.parameters
    unknown = attributes.keys() - parameters.keys()
    if unknown and not any(p.kind is Parameter.VAR_KEYWORD for p in parameters.values()):
        raise ValueError(f"this operator has no attribute {listing(sorted(unknown))}")

    keywords = {**kernel.defaults, **attributes}
    for position, (name, parameter) in enumerate(parameters.items()):
        if parameter.kind is Parameter.KEYWORD_ONLY and name not in keywords:
            if name in offered:
                keywords[name] = offered[name]
            elif parameter.default is Parameter.empty:
                keywords[name] = None
        elif parameter.kind is Parameter.POSITIONAL_OR_KEYWORD and name in keywords:
            if position < len(constants):
                raise ValueError(f"{name!r} is given both as an input and as an attribute")
            keywords[name] = _as_input(keywords[name])

    if kernel.prepares:
        prepared: Callable[..., Any] = kernel.function(*constants, **keywords)
        return prepared
    return partial(kernel.function, **keywords) if keywords else kernel.function


def _as_input(attribute: Any) -> Any:
    return np.asarray(attribute, np.int64 if attribute == () else None)
