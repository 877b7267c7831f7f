"""The errors that onnxloom raises on purpose. Each message gives a cause and, if any, a remedy."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

from interchange.plain_text import inert


class Error(Exception):
    """The base of every error that onnxloom raises on purpose.

    Each argument is one line of the message. Control characters within a line come from names and
    paths, so they are shown as escapes.
    """

    def __str__(self) -> str:
        return "\n".join(inert(str(line)) for line in self.args)

    def __reduce__(self) -> tuple[Any, ...]:
        # Unpickling must skip `__init__`, whose arguments in a subclass need not be the lines.
        return BaseException.__new__, (type(self), *self.args), vars(self)


class FileError(Error):
    """A file cannot be read or written."""


class ModelError(Error):
    """A model is malformed, or uses something that is not supported."""


class BuildError(Error):
    """An expression is invalid: its shapes, types or arguments do not fit."""


class GradientError(Error):
    """A derivative cannot be taken."""


class GradientWarning(UserWarning):
    """A gradient leaves out a path that may have been meant to count."""


class DecodingWarning(UserWarning):
    """A text is not decoded quite as its folder asks, or is cut off."""


class InputError(Error):
    """A feed or an argument does not suit the model."""


class UnknownNameError(Error, AttributeError):
    """There is no function, layer or member of this name."""


class BackendError(Error):
    """A backend is unknown, not installed, or unusable on this machine."""


class ExecutionError(Error):
    """A backend refused a model, or failed while running it."""


class LimitError(Error):
    """A size, depth, trip or time limit was reached."""


def listing(names: Iterable[str], most: int = 12) -> str:
    """Quotes names for a message, cutting a long list short."""
    quoted = [repr(name) for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return (", ".join(quoted[:most]) or "none") + rest


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that points from a misspelt name to the nearest known one, or lists them."""
    choices = list(known)
    if close := get_close_matches(str(name), choices, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"The choices are: {listing(choices)}."
