"""What can be said of an operator, and the table that holds it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple, Protocol

MICROSOFT, ML = "com.microsoft", "ai.onnx.ml"
EVERY = range(2**31)
"""The positions of all inputs, however many a node has."""


class Domain(Enum):
    """The values for which an input gives finite results."""

    POSITIVE = auto()
    NONZERO = auto()
    UNIT = auto()
    """From -1 to 1."""
    PROBABILITY = auto()


class Into(NamedTuple):
    """What an input of indices counts along."""

    table: int
    """The position of the input that is indexed."""
    axis: int | str | None = "axis"
    """The axis, or the attribute that gives it and defaults to 0. None for several axes."""


class State(NamedTuple):
    """One tensor that a recurrent operator carries from step to step."""

    letter: str
    input: int
    output: int


@dataclass(frozen=True, slots=True)
class Traits:
    """The description of one operator. Numbers are positions among its inputs."""

    # Where the elements of the result come from
    elementwise: bool = False
    """Each depends only on the elements in the same place."""
    broadcasts: bool = False
    """The result has the shape to which all the inputs broadcast."""
    commutative: bool = False
    moves: Collection[int] = ()
    """Each is an element of one of these inputs, whatever the values of those."""
    is_view: bool = False
    """Each element of the first input shows exactly once."""
    allocates: bool = False
    """No shape or attribute makes it hand back an input or a view of one. A lone summand aside."""
    converts: bool = False
    """It moves elements into another type."""
    chooses: Collection[int] = ()
    """Each is an element of one of these inputs, picked by value or by a condition."""
    reduces: bool = False
    """It folds its `axes` away, or with `keepdims` to size 1."""
    contracts: bool = False
    """It sums products of two inputs, so that every element mixes with many others."""
    attends: bool = False
    """Its queries are [batch, time, features] or [batch, heads, time, features]."""
    in_place: Mapping[int, int] = field(default_factory=dict)
    """For a cache that may be longer than what it holds, the output that may be the same tensor."""
    convolves: bool = False
    """It slides a kernel over each row of a batch, which comes first."""
    compares: bool = False
    splits: bool = False
    """It walks decision trees, which test its input against thresholds."""
    logical: bool = False
    control_flow: bool = False
    """It passes on what its bodies compute."""
    random: bool = False
    random_if: int | None = None
    """It draws random numbers only where this input is given and true."""
    states: tuple[State, ...] = ()

    # Rounding
    exact: bool = False
    """It rounds nothing, although it does more than move or choose."""
    accumulates: bool = False
    """It adds many terms, so its error follows their size and not that of the result."""
    cancels: bool = False
    """Its zeros are sums of terms that cancel, so they come out as tiny numbers of either sign."""
    approximated: bool = False
    """Runtimes get within a few spacings at 1, however small the result."""
    orders: bool = False
    """It ranks its inputs, and the specification does not say where NaN stands."""
    has_poles: bool = False
    """Its derivative is infinite somewhere."""
    saturates_at: tuple[float, float] | None = None
    """The least and the greatest result, to which it squashes large inputs."""

    # Quantisation
    quantizes: bool = False
    """Its first output is rounded to a grid of levels."""
    quantized_inputs: Collection[int] = ()
    """These hold such levels, as opposed to indices and zero points."""
    dynamic_scale: bool = False
    """It takes a scale from the range of a whole tensor, so rows depend on each other."""

    # What the inputs are for
    unread: Collection[int] = ()
    """Only their shape or type matters."""
    measures: bool = False
    """Its result is sizes of its input."""
    settings: Collection[int] = ()
    """Floats that set it up or hold statistics, and are no weights."""
    running_statistics: Collection[int] = ()
    """The mean and the variance that training moves towards those of each batch."""
    domains: Mapping[int, Domain] = field(default_factory=dict)
    indices: Mapping[int, Into] = field(default_factory=dict)
    sizes: Collection[int] = ()
    """These give a shape or a count, and so decide how large the result is."""
    sized_by_floats: bool = False
    """The size of the result may follow from the values of float inputs."""
    lengths: Collection[int] = ()
    """These say how many steps of each row are real."""
    masks: Collection[int] = ()
    """These are true, or 1, at the positions that count."""

    defaults: Mapping[str, Any] = field(default_factory=dict)
    """The values of absent attributes, where onnx has no schema to give them."""

    @property
    def rounds(self) -> bool:
        """Whether a float result may differ from the exact one."""
        passes_on = bool(self.moves or self.chooses) and not self.converts
        return not (passes_on or self.exact or self.control_flow)

    def takes_levels(self, position: int) -> bool:
        """Whether an input may hold quantised data, which then shapes the result."""
        return any(
            position in inputs for inputs in (self.quantized_inputs, self.moves, self.chooses)
        )


class Use(Protocol):
    """A node of a graph, or a call of an expression."""

    @property
    def domain(self) -> str: ...
    @property
    def op_type(self) -> str: ...


UNKNOWN = Traits()
DESCRIPTIONS: dict[tuple[str, str], Traits] = {}


def describe(op_types: str, *, domain: str = "", **facts: Any) -> None:
    """Gives each of the operators that are named, with spaces between, its one description."""
    for op_type in op_types.split():
        assert (domain, op_type) not in DESCRIPTIONS, f"{op_type} is described twice"
        DESCRIPTIONS[domain, op_type] = Traits(**facts)


def traits(node: Use | None) -> Traits:
    """The description of a node's operator. Of a user's own, or of no node, nothing is known."""
    return UNKNOWN if node is None else DESCRIPTIONS.get((node.domain, node.op_type), UNKNOWN)


def traits_of(op_type: str, domain: str = "") -> Traits:
    return DESCRIPTIONS.get((domain, op_type), UNKNOWN)
