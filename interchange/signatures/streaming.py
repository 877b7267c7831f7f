"""How a model wants to be streamed, as a file's metadata declares it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import onnx_ir as ir

from interchange.errors import BuildError
from interchange.files.metadata import encode_entry, read_entry
from interchange.signatures.timing import Timing

KEY = "onnxloom.streaming"


@dataclass(frozen=True)
class Declaration:
    """The fields are the arguments of `streaming_metadata`."""

    input: str | None = None
    window: int | None = None
    context: int = 0
    rate: int | None = None
    rate_input: str | None = None
    time_axis: int | None = None
    stacked: bool = False
    state: Mapping[str, str] = field(default_factory=dict)
    alphabet: str | None = None
    rewritten: bool = False
    """Set by `expose_state`: nobody has vouched yet that streaming equals a whole run."""
    timing: Timing | None = None
    """Set by `make_streaming`."""

    def __post_init__(self) -> None:
        for name, least in (("window", 1), ("context", 0), ("rate", 1), ("time_axis", 0)):
            value = getattr(self, name)
            if (value is not None or name == "context") and (
                type(value) is not int or value < least
            ):
                raise ValueError(f"{name} must be an int of at least {least}, not {value!r}")
        for name in ("input", "rate_input", "alphabet"):
            if not isinstance(getattr(self, name), str | None):
                raise ValueError(f"{name} must be a string")
        if not isinstance(self.state, dict) or not all(
            isinstance(name, str) for pair in self.state.items() for name in pair
        ):
            raise ValueError("state must be a dict from input names to output names")

    @property
    def is_framed(self) -> bool:
        """Whether the model says that it is meant for frames, and not for a whole series."""
        return self.window is not None or self.context > 0 or self.stacked

    def metadata(self) -> dict[str, str]:
        defaults = asdict(Declaration())
        given = {name: value for name, value in asdict(self).items() if value != defaults[name]}
        return {KEY: encode_entry(given, _version_for(given))}


def streaming_metadata(
    *,
    input: str | None = None,
    window: int | None = None,
    context: int = 0,
    rate: int | None = None,
    rate_input: str | None = None,
    time_axis: int | None = None,
    stacked: bool = False,
    state: Mapping[str, str] | None = None,
    alphabet: str | None = None,
) -> dict[str, str]:
    """The `metadata` for `build` with which a model can be streamed without any option.

    Args:
        input: The input that takes the series.
        window: How many new samples one frame holds.
        context: How many earlier samples come before them.
        rate: The samples a second to which audio is resampled.
        rate_input: An input that is fed the rate.
        time_axis: The axis of `input` along which a frame's samples lie.
        stacked: Whether the first axis of `input` takes consecutive frames, not a batch.
        state: For each state input, the output that feeds it at the next step.
        alphabet: For a character model, the character of each token.
    """
    pairs = dict(state) if isinstance(state, Mapping) else state or {}
    try:
        return Declaration(
            input, window, context, rate, rate_input, time_axis, stacked, pairs, alphabet
        ).metadata()
    except (TypeError, ValueError) as error:
        raise BuildError(f"The streaming metadata is not valid: {error}.") from None


def read_declaration(model: ir.Model) -> Declaration | None:
    """What the model declares, if anything."""

    def parse(fields: dict[str, Any]) -> Declaration:
        if "timing" in fields:
            fields["timing"] = Timing.from_json(fields["timing"])
        declaration = Declaration(**fields)
        inputs = {value.name for value in model.graph.inputs}
        timing = declaration.timing
        timed = (*timing.series, timing.length_input) if timing else ()
        for name in (declaration.input, declaration.rate_input, *timed):
            if name is not None and name not in inputs:
                raise ValueError(f"the model has no input {name!r}")
        return declaration

    remedy = "Remove that entry, or write it again with interchange.streaming_metadata."
    return read_entry(model, KEY, parse, remedy, _version_for)


def _version_for(fields: Mapping[str, Any]) -> int:
    """Version 2 added `timing`. A declaration without that is still written as version 1."""
    return 2 if "timing" in fields else 1
