"""Reading and writing models."""

from interchange.files.handover import hand_over
from interchange.files.reading import ModelLike, as_model, load
from interchange.files.storage import atomic, atomic_folder
from interchange.files.writing import save, to_proto

__all__ = [
    "ModelLike",
    "as_model",
    "atomic",
    "atomic_folder",
    "hand_over",
    "load",
    "save",
    "to_proto",
]
