"""What a comparison found, as data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from executor.runtimes.base import Description
from executor.validation.coverage import Coverage, Tallies
from executor.validation.graphs.submodels import Example
from executor.validation.kinds import OTHER, Cause, Diagnosis, NoteKind


@dataclass(frozen=True)
class Fault:
    """A node that is to blame for a disagreement."""

    node: str
    """The node's name, or that of its first output if it has none."""
    output: str
    """The tensor that is wrong."""
    op_type: str
    backend: str
    """The side at fault: a backend, `other` for a second model, `expected` for saved or computed
    outputs, or `reference` where the model itself is at fault."""
    cause: Cause
    message: str
    scope: str = ""
    """The If, Loop and Scan bodies around the node."""
    position: int = 0
    """The node's place in the graph."""
    sample: str = ""
    nodes: tuple[str, ...] = ()
    """The smallest group that shows the fault, where one node alone does not."""
    inputs: tuple[str, ...] = ()
    attributes: tuple[str, ...] = ()
    example: Callable[[], Example] | None = field(default=None, repr=False, compare=False)
    feeds: Mapping[str, Any] | None = field(default=None, repr=False, compare=False)
    """The sample that shows it. A stored report does not keep that."""
    layer: str | None = None
    """Against a PyTorch module, the innermost one at fault, as `named_modules()` calls it."""
    source: str = ""
    """The line of that module's code, as `file:line`."""
    diagnosis: Diagnosis | None = None

    def __getstate__(self) -> dict[str, Any]:
        """An example holds on to a running comparison, which cannot be pickled."""
        return vars(self) | {"example": None, "feeds": None}

    def __deepcopy__(self, memo: object) -> "Fault":
        return self

    def __str__(self) -> str:
        layer = f" in the layer {self.layer}" if self.layer else ""
        place = f"{self.node} ({self.op_type}){layer}"
        return f"{place}, {self.cause} fault of {self.backend}: {self.message}"


@dataclass(frozen=True)
class Note:
    """Something worth knowing that is not a fault."""

    kind: NoteKind
    message: str
    node: str = ""
    backend: str = ""


@dataclass(frozen=True)
class Measurement:
    """The error that one node adds on one side, or for an output the error of the whole model."""

    node: str
    output: str
    op_type: str
    backend: str
    position: int
    error: float
    """The largest absolute difference."""
    excess: float
    """The error as a multiple of what is allowed."""
    snr_db: float
    cosine: float
    total_snr_db: float | None = None
    """Between two models, the signal-to-noise ratio with inherited error included."""


@dataclass(frozen=True)
class Layer:
    """How near the file comes to what one PyTorch module gives, inherited error included."""

    name: str
    kind: str
    """The name of its class."""
    snr_db: float | None
    """None where the file has no tensor to set against it, as when it is fused with the next."""
    agrees: bool


@dataclass(frozen=True)
class Sample:
    """A set of feeds that was tried, with each input in words."""

    name: str
    inputs: dict[str, str]


@dataclass(repr=False)
class Results:
    """Everything that a `Report` holds."""

    model: str
    other: str | None = None
    seed: int = 0
    backends: dict[str, Description] = field(default_factory=dict)
    samples: list[Sample] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    """In graph order."""
    notes: list[Note] = field(default_factory=list)
    nodes: list[Measurement] = field(default_factory=list)
    outputs: list[Measurement] = field(default_factory=list)
    layers: tuple[Layer, ...] = ()
    """The tree of a PyTorch module: each layer is followed by those inside it."""
    coverage: tuple[Coverage, ...] = ()
    tallies: Tallies = field(default_factory=dict, compare=False)
    """What `coverage` is counted from. Unlike the counts, those of two reports can be joined."""

    @property
    def ok(self) -> bool:
        return not self.faults

    def __bool__(self) -> bool:
        """Or else `assert compare(...)` could never fail."""
        return self.ok

    def ranking(self) -> list[Measurement]:
        """The layers of a second model that add error, the worst first."""
        layers = (row for row in self.nodes if row.backend == OTHER and row.excess > 1)
        return sorted(layers, key=lambda row: row.snr_db)
