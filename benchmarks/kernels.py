"""The reference's float32 activations, which are its main cost outside BLAS, beside SciPy's."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import special

from benchmarks.harness import Figure, race
from executor.reference.kernels import activation


def measure(threads: int) -> Iterator[Figure]:
    """Each function on MiniLM's attention scores. None of them uses more than one thread."""
    x = np.random.default_rng(0).standard_normal((4, 12, 128, 128), np.float32)
    for name, ours, theirs in (
        ("Erf", partial(activation.erf, x), partial(special.erf, x)),
        ("Gelu", partial(activation.gelu, x), lambda: x * special.ndtr(x)),
        ("Sigmoid", partial(activation.sigmoid, x), partial(special.expit, x)),
        ("Softmax", partial(activation.softmax, x), partial(special.softmax, x, -1)),
    ):
        our_time, their_time = race(ours, theirs)
        yield Figure(f"{name} kernel, float32[4,12,128,128]", our_time, "SciPy", their_time, 1.0)
