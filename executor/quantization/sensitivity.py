"""How far noise in each tensor moves the outputs, from backward passes with random signs."""

from collections.abc import Callable, Sequence
from itertools import cycle, islice
from math import sqrt

import numpy as np
import onnx_ir as ir

from executor.quantization.samples import Samples
from executor.validation.numerics.reference import Reference
from interchange.autodiff.registry import straight_through
from interchange.errors import GradientError
from interchange.tensors import Array
from interchange.transforms.precision.probing import Probe, probe

_LEAST_PASSES, _MOST_PASSES = 6, 24  # Each averages over every element of the outputs already.


def sensitivities(
    model: ir.Model, samples: Samples, probes: Sequence[Probe], advance: Callable[[int, int], None]
) -> dict[Probe, Array] | None:
    """What each probe measures, as a share of the outputs' summed squares on the guiding samples.

    None if the model has no gradient. A probe that no output depends on is left out.
    """
    try:
        with straight_through():
            probed = probe(model, samples.outputs, probes)
    except GradientError as error:
        samples.notes.append(f"Layers were ranked by their own error alone. {error}")
        return None
    if not probed.results:
        return None
    count = min(max(len(samples.guiding), _LEAST_PASSES), _MOST_PASSES)
    used = list(islice(cycle(samples.guiding), count))
    backward, energy, rng = Reference(probed.model), samples.energy(used), np.random.default_rng(0)
    totals = {each: np.zeros(each.size) for each in probed.results.values()}
    for number, sample in enumerate(used):
        advance(number, count)
        seeds = {}
        for output, seed in probed.seeds.items():
            y = sample.outputs[output]
            signs = rng.choice([-1, 1], y.shape) / sqrt(energy[output] or 1)
            seeds[seed] = sample.real(output, signs.astype(y.dtype))
        found = backward.native({**sample.feeds, **seeds}, outputs=list(probed.results))
        for name, each in probed.results.items():
            totals[each] += np.nan_to_num(found[name], posinf=1e30)
    return totals
