"""How each family of operators streams. Importing a module registers its rules."""

from interchange.transforms.streaming.rules import (
    attention,
    creation,
    local,
    recurrent,
    resize,
    shape,
    slicing,
    sliding,
)

__all__ = ["attention", "creation", "local", "recurrent", "resize", "shape", "slicing", "sliding"]
