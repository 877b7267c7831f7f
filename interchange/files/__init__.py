"""Reading and writing models."""

from interchange.files.reading import ModelLike, as_model, load
from interchange.files.writing import save, to_proto

__all__ = ["ModelLike", "as_model", "load", "save", "to_proto"]
