"""Old versions of operators, rewritten in terms of the newest while a graph is lifted.

`onnx.version_converter` is not used: it fails on files whose declared shapes are wrong, and
cannot convert a model past 2 GB. Versions that only gained types or attributes need no upgrade.
"""

from interchange.builder.upgrades import control_flow, normalization, resize, simple  # noqa: F401
from interchange.builder.upgrades.registry import find_upgrade

__all__ = ["find_upgrade"]
