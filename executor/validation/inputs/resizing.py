"""A sample at other sizes, made of its own values so that they stay valid."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from executor.ports import Port
from executor.validation.inputs.dimensions import Sizes, keyed


def sizes_of(ports: Sequence[Port], feeds: Mapping[str, Any]) -> Sizes:
    """The size that each dynamic dimension has in a sample."""
    shapes = ((keyed(port) or (), getattr(feeds.get(port.name), "shape", ())) for port in ports)
    pairs = (pair for declared, shape in shapes for pair in zip(declared, shape, strict=False))
    return {key: size for key, size in pairs if isinstance(key, str)}


def resized(ports: Sequence[Port], feeds: Mapping[str, Any], sizes: Sizes) -> dict[str, Any]:
    """Each axis is cut short, or starts again from its beginning."""
    result = dict(feeds)
    for port in ports:
        for axis, key in enumerate(keyed(port) or ()):
            if key in sizes and isinstance(feed := result.get(port.name), np.ndarray) and feed.size:
                result[port.name] = feed.take(range(sizes[str(key)]), axis, mode="wrap")
    return result
