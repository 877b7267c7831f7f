"""`check_gradients`."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

from executor.validation.gradients.blame import blame
from executor.validation.gradients.differences import compare_derivatives
from executor.validation.gradients.report import GradientReport
from executor.validation.gradients.widening import widen_half_types
from executor.validation.inputs import generate_feeds
from interchange.arguments import check_integers, typechecked
from interchange.autodiff.selection import DifferentiableModel, Selection
from interchange.errors import GradientWarning, InputError
from interchange.files import ModelLike


@typechecked
def check_gradients(
    model: ModelLike,
    of: Selection = None,
    wrt: Selection = None,
    *,
    feeds: Mapping[str, Any] | None = None,
    seed: int = 0,
    rtol: float = 1e-4,
    progress: Callable[[int, int], object] | None = None,
    signature: Mapping[str, Any] | None = None,
) -> GradientReport:
    """Checks what `grad(model, of, wrt)` computes against finite differences, both in float64.

    Each tensor is checked along a random direction, with random output gradients. If one does not
    agree, each node is then checked alone, to name the one at fault.

    Args:
        model: The forward model.
        of: As for `grad`.
        wrt: As for `grad`.
        feeds: Where to check. Inputs that are not given are generated.
        seed: Fixes the inputs, directions and random draws.
        rtol: The error allowed, relative to the norm of each gradient.
        progress: Called with the number of tensors done and their total.
        signature: What some inputs mean, as for `interchange.signature`.
    """
    check_integers(0, seed=seed)
    if not rtol >= 0:
        raise InputError(f"rtol must be a number of 0 or more, not {rtol!r}.")
    lifted = DifferentiableModel(model)
    of = [lifted.add_output(y.name or "", y) for y in lifted.select_of(of)]
    point = generate_feeds(lifted.source, given=feeds or {}, seed=seed, signature=signature)
    # In this form every weight is in the main graph, under a name of its own.
    lifted.select_wrt(wrt, lifted.select(of))
    forward = lifted.to_model()
    widen_half_types(forward)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", GradientWarning)  # It was given once, above.
        lifted = DifferentiableModel(forward)
        names = [x.name or "" for x in lifted.select_wrt(wrt, lifted.select(of))]

        derivatives = []
        for found in compare_derivatives(forward, of, names, point, seed=seed, rtol=rtol):
            derivatives.append(found)
            if progress is not None:
                progress(len(derivatives), len(names))
        suspects = [found.tensor for found in derivatives if found.verdict in ("wrong", "kink")]
        faults = blame(forward, of, suspects, point, seed=seed, rtol=rtol) if suspects else []
    return GradientReport(derivatives, faults)
