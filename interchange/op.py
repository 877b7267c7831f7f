"""One function for each ONNX operator, with its attributes as keywords.

Each follows the newest version of its operator, and `build` writes it for the target opset. A
number or array takes the type that the operator expects of it. A graph attribute is a Python
function. Where outputs are optional, `outputs=N` asks for the first N as a tuple.
"""

from typing import TYPE_CHECKING

from interchange._lazy import unknown_names
from interchange.builder import op as _generated
from interchange.builder.op import *  # noqa: F403

if not TYPE_CHECKING:  # Type checkers follow the import above, but not a computed list.
    __all__ = sorted(
        name
        for name, member in vars(_generated).items()
        if getattr(member, "__module__", None) == _generated.__name__
    )
    __getattr__ = unknown_names(globals())
