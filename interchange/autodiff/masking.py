"""Keeps the zeros that Where gives its unchosen branch exact.

In `where(x > 0, x * log(x), 0)` the chain rule multiplies those zeros by NaN. Guarding every
product would slow all models down, so the guard is added only behind a Where, as far back as the
zeros keep their places.
"""

from typing import NamedTuple

from interchange.builder import op
from interchange.builder.expression import Call
from interchange.builder.value import Value
from interchange.operators import traits


class Hazards(NamedTuple):
    """What a gradient may hold that a plain product would turn into NaN."""

    masked: bool = False
    """Zeros from a Where."""
    steep: bool = False
    """Infinities from a pole."""

    def behind(self, call: Call) -> "Hazards":
        """The hazards in the gradients of a call's inputs, given those of its outputs."""
        facts = traits(call)
        if facts.contracts:
            return Hazards()
        return self.joined(Hazards(bool(facts.chooses) and not facts.orders, facts.has_poles))

    def joined(self, other: "Hazards") -> "Hazards":
        return Hazards(self.masked or other.masked, self.steep or other.steep)


def guarded(product: Value, g: Value) -> Value:
    """A product of `g`, with zero times anything made zero.

    Only NaN is replaced: a zero of `g` may be a coincidence, with a derivative of its own.
    """
    # OpenVINO miscompiles IsNaN here, so NaN is found as what differs from itself.
    return op.where(op.equal(g, 0) & ~op.equal(product, product), 0, product)


def only_where(condition: Value, g: Value) -> Value:
    return op.where(condition, g, 0)


def nonzero(x: Value) -> Value:
    """`x` with ones for its zeros, as a divisor."""
    return op.where(op.equal(x, 0), 1, x)
