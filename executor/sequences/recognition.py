"""How a model is to be streamed: as it declares, or as is known of models with its signature."""

from dataclasses import replace

from executor.feeds import describe_ports
from executor.sequences.roles import role
from executor.session import Session
from interchange.errors import InputError
from interchange.streaming import Declaration, read_declaration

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

    def __init__(self, session: Session) -> None:
        declared = read_declaration(session.model)
        self.name: str | None = None
        """That of a model which was recognised."""
        self.declared = declared or Declaration()
        required = {port.name: port for port in session.inputs if port.is_required}
        outputs = sorted(port.name for port in session.outputs)
        signature = " ".join(sorted(required)), " ".join(outputs)
        if declared is None and signature in _KNOWN:
            name, known, width = _KNOWN[signature]
            if (required[next(iter(known.state))].shape or ())[-1:] == (width,):
                self.name, self.declared = name, known
        self.rates = {self.declared.rate: self.declared} if self.declared.rate else {}
        if self.name and _branches_on(session, self.declared.rate_input):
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


def data_input(session: Session) -> str:
    """The input that takes the series unless another is named."""
    graph = session.model.graph
    ports = (p for p in session.inputs if p.is_required and p.shape != () and not role(graph, p))
    name = Conventions(session).declared.input or next((port.name for port in ports), None)
    if name is None:
        raise InputError(
            f"No input takes a series: the model has {describe_ports(session.inputs)}."
        )
    return name


def _branches_on(session: Session, name: str | None) -> bool:
    """Silero's files for 16 kHz alone take a rate too, but ignore it."""
    inputs = (value for value in session.model.graph.inputs if value.name == name)
    return any(use.node.op_type == "Equal" for value in inputs for use in value.uses())
