"""What is known of each operator, in every domain. Code asks here, and lists no names of its own.

traits                    what a description can say, and how to ask for one
standard, ml, microsoft   the descriptions, by domain
schemas                   what onnx's own schemas say
blocks                    how weights of a few bits are packed
einsum, interpolation     how an equation and the scales of Resize are read
"""

from interchange.operators import microsoft, ml, standard  # noqa: F401  (they fill the table)
from interchange.operators.traits import (
    MICROSOFT,
    ML,
    Domain,
    Into,
    State,
    Traits,
    traits,
    traits_of,
)

__all__ = ["MICROSOFT", "ML", "Domain", "Into", "State", "Traits", "traits", "traits_of"]
