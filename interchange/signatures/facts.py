"""What can be said of an input or output, and how a user or a file's metadata says it."""

from collections.abc import Mapping
from enum import StrEnum, auto
from numbers import Integral
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import onnx_ir as ir

from interchange.errors import InputError, listing, suggestion
from interchange.files.metadata import encode_entry, read_entry
from interchange.graph.queries import declared_shape
from interchange.tensors import Array

KEY = "onnxloom.signature"
FIELDS = ("role", "batch_axis", "time_axis", "polarity", "source")
# What BERT adds to the scores of padding. Its exponential is 0, and float16 still holds it.
HIDDEN_SCORE = -1e4

Overrides: TypeAlias = Mapping[str, Mapping[str, Any]]
"""For some inputs and outputs, the values of some of the `FIELDS`."""


class Role(StrEnum):
    SIGNAL = auto()
    IDS = auto()
    LENGTHS = auto()
    MASK = auto()
    POSITIONS = auto()
    SEGMENTS = auto()
    STATE = auto()
    CACHE = auto()
    SHAPE = auto()
    RATE = auto()
    SETTING = auto()


class Polarity(StrEnum):
    """How a mask tells the real steps from the padding."""

    KEEP = auto()
    """True, or 1, at the real steps."""
    PADDING = auto()
    """True, or 1, at the padding."""
    ADDITIVE = auto()
    """0 at the real steps, and far below that at the padding."""

    def mask(self, is_real: Array) -> Array:
        if self is Polarity.ADDITIVE:
            return np.where(is_real, 0, HIDDEN_SCORE)
        return np.asarray(is_real == (self is Polarity.KEEP))

    def real_steps(self, mask: Array) -> Array:
        return np.asarray((mask != 0) == (self is Polarity.KEEP))


class Evidence(StrEnum):
    """Why a fact is believed, the strongest reason first."""

    GIVEN = auto()
    DECLARED = auto()
    GRAPH = auto()
    NAME = auto()
    DEFAULT = auto()

    @property
    def is_guess(self) -> bool:
        return self in (Evidence.NAME, Evidence.DEFAULT)


class Fact(NamedTuple):
    value: Any
    evidence: Evidence


def signature_metadata(signature: Overrides) -> dict[str, str]:
    """The metadata with which a file declares what the keyword `signature` would give.

    Pass it to `build`, or add it to a model's `metadata_props`.
    """
    return {KEY: encode_entry({"tensors": checked(signature)})}


def read_overrides(model: ir.Model, ports: Mapping[str, ir.Value]) -> Overrides:
    """What a file declares. A model that was cut from another has lost some of those tensors."""

    def parse(entry: dict[str, Any]) -> Overrides:
        tensors = entry["tensors"].items()
        return checked({name: fields for name, fields in tensors if name in ports}, ports)

    remedy = "Remove that entry, or write it again with interchange.signature_metadata."
    return read_entry(model, KEY, parse, remedy) or {}


def checked(overrides: Any, ports: Mapping[str, ir.Value] | None = None) -> Overrides:
    """Overrides with plain values, which suit the model's `ports` if those are known."""
    if not isinstance(overrides, Mapping) or not all(
        isinstance(name, str) and isinstance(fields, Mapping) for name, fields in overrides.items()
    ):
        raise InputError("A signature maps names to fields, as in {'x': {'time_axis': 0}}.")
    result = {}
    for name, given in overrides.items():
        if ports is not None and name not in ports:
            hint = suggestion(name, ports)
            raise InputError(f"The signature names {name!r}, which is no input or output. {hint}")
        shape = declared_shape(ports[name]) if ports else None
        rank = None if shape is None else len(shape)
        fields = {key: _checked_field(name, key, value, rank) for key, value in given.items()}
        if (axis := fields.get("batch_axis")) is not None and axis == fields.get("time_axis"):
            raise InputError(f"The axis {axis} of {name!r} cannot be both its batch and its time.")
        implied = Role.MASK if "polarity" in fields else fields.get("source") and Role.STATE
        result[name] = {"role": implied, **fields} if implied else fields
    return result


def _checked_field(name: str, field: str, value: Any, rank: int | None) -> Any:
    problem = f"The {field} of {name!r} cannot be {value!r}."
    if field not in FIELDS:
        raise InputError(f"A signature has no field {field!r}. It has {listing(FIELDS)}.")
    if field in ("role", "polarity"):
        choices = Role if field == "role" else Polarity
        if not isinstance(value, str) or value not in list(choices):
            raise InputError(f"{problem} It is one of {', '.join(choices)}.")
        return choices(value)
    if value is None or (field == "source" and isinstance(value, str)):
        return value
    if field == "source":
        raise InputError(f"{problem} It is the name of an output.")
    if not isinstance(value, Integral) or isinstance(value, bool):
        raise InputError(f"{problem} It is the number of an axis, or none.")
    if rank is not None and not -rank <= int(value) < rank:
        raise InputError(f"{problem} That tensor has {rank} axes, which count from 0.")
    return int(value) % rank if rank else int(value)


def remedy(name: str, field: str, value: object) -> str:
    """The option that settles a guess, for an error's message."""
    keyword = {name: {field: value}}
    return f"--signature {name}.{field}={value} (in Python, signature={keyword})"
