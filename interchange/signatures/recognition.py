"""How a model is to be streamed: as it declares, or as is known of models like it."""

from dataclasses import replace
from typing import Any

import onnx_ir as ir

from interchange.errors import InputError
from interchange.graph.constants import is_fed
from interchange.graph.queries import declared_shape
from interchange.operators import traits
from interchange.signatures.facts import Overrides, Role
from interchange.signatures.streaming import Declaration, read_declaration

_SILERO = Declaration("input", 512, 64, 16000, "sr", time_axis=1, state={"state": "stateN"})
_SILERO_4 = replace(_SILERO, context=0, state={"h": "hn", "c": "cn"})
_SILERO_STACKED = replace(_SILERO, rate_input=None, stacked=True, state=_SILERO_4.state)
# By inputs and outputs: the name, the declaration, and the width of the first state.
_KNOWN = {
    ("input sr state", "output stateN"): ("Silero VAD", _SILERO, 128),
    ("input state", "output stateN"): ("Silero VAD", replace(_SILERO, rate_input=None), 128),
    ("c h input", "cn hn speech_probs"): ("Silero VAD for sequences", _SILERO_STACKED, 128),
    ("c h input sr", "cn hn output"): ("Silero VAD 4", _SILERO_4, 64),
}


class Conventions:
    """What is known about streaming one model."""

    def __init__(self, model: ir.Model) -> None:
        declared = read_declaration(model)
        self.name: str | None = None
        """That of a model which was recognised."""
        self.declared = declared or Declaration()
        required = {value.name or "": value for value in model.graph.inputs if is_fed(value)}
        outputs = sorted(value.name or "" for value in model.graph.outputs)
        ports = " ".join(sorted(required)), " ".join(outputs)
        if declared is None and ports in _KNOWN:
            name, known, width = _KNOWN[ports]
            if (declared_shape(required[next(iter(known.state))]) or ())[-1:] == (width,):
                self.name, self.declared = name, known
        self.rates = {self.declared.rate: self.declared} if self.declared.rate else {}
        if self.name and _is_compared(required.get(self.declared.rate_input or "")):
            context = self.declared.context // 2
            self.rates[8000] = replace(self.declared, window=256, context=context, rate=8000)

    def at(self, rate: int | None) -> Declaration:
        """The framing when the model is told this rate."""
        if rate is None or not self.rates:
            return self.declared
        if rate not in self.rates:
            raise InputError(
                f"{self.name or 'The model'} works at {' or '.join(map(str, self.rates))} Hz, not "
                f"{rate}. Leave the rate out, and audio is resampled to one that it knows."
            )
        return self.rates[rate]

    def overrides(self) -> Overrides:
        """What the framing says about the signature."""
        declared = self.declared
        # Silero's state is [layers, batch, width], as that of any cell.
        rows = {"batch_axis": 1} if self.name else {}
        said: dict[str, dict[str, Any]] = {
            name: {"role": Role.STATE, "source": output, **rows}
            for name, output in declared.state.items()
        }
        if declared.input and declared.time_axis is not None:
            said[declared.input] = {"time_axis": declared.time_axis}
            if declared.stacked or self.name:
                said[declared.input]["batch_axis"] = None if declared.stacked else 0
        if declared.rate_input:
            said[declared.rate_input] = {"role": Role.RATE}
        return said


def _is_compared(value: ir.Value | None) -> bool:
    """Silero's files for 16 kHz alone take a rate too, but ignore it."""
    return value is not None and any(traits(use.node).compares for use in value.uses())
