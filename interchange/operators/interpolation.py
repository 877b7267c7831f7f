"""How the scales of Resize are read."""

from fractions import Fraction

import numpy as np


def intended_scale(scale: np.float32) -> Fraction:
    """The simple fraction that a scale was rounded from, so that 3 over 0.6 is 5 and not 4.99."""
    exact = Fraction(float(scale))
    simple = exact.limit_denominator(1000)
    return simple if np.float32(float(simple)) == scale else exact
