"""`check_gradients`, and what it returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from executor.gradient_check.blame import GradientFault, blame
from executor.gradient_check.differences import Derivative, compare_derivatives
from executor.validation.inputs import generate_feeds
from interchange.arguments import check_integers, typechecked
from interchange.autodiff.lifted import LiftedModel, Selection
from interchange.errors import InputError
from interchange.files import ModelLike


@dataclass(frozen=True)
class GradientReport:
    """The derivative of each tensor, and the nodes whose rules were found wrong."""

    derivatives: Sequence[Derivative]
    faults: Sequence[GradientFault]

    @property
    def ok(self) -> bool:
        return not self.faults and all(found.verdict != "wrong" for found in self.derivatives)

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        verdicts = [found.verdict for found in self.derivatives]
        meanings = {
            "ok": "agree with float64 finite differences",
            "wrong": "disagree with float64 finite differences",
            "zero": "are zero on these inputs, which proves little",
            "kink": "could not be judged: the model has no derivative at these inputs",
        }
        lines = [
            f"{verdicts.count(verdict)} of {len(verdicts)} gradients {meaning}."
            for verdict, meaning in meanings.items()
            if verdict in verdicts
        ]
        lines += [
            f"At fault: {fault.node!r} ({fault.op_type}), input {fault.input!r}: its rule gives "
            f"{fault.analytic:.6g} where the slope is {fault.numeric:.6g}."
            for fault in self.faults
        ]
        return "\n".join(lines)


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
    """
    check_integers(0, seed=seed)
    if not rtol >= 0:
        raise InputError(f"rtol must be a number of 0 or more, not {rtol!r}.")
    lifted = LiftedModel(model)
    of = [lifted.add_output(y.name or "", y) for y in lifted.select_of(of)]
    point = generate_feeds(lifted.source, given=feeds or {}, seed=seed)
    # In this form every weight is in the main graph, under a name of its own.
    lifted.select_wrt(wrt, lifted.select(of))
    forward = lifted.to_model()
    lifted = LiftedModel(forward)
    names = [x.name or "" for x in lifted.select_wrt(wrt, lifted.select(of))]

    derivatives = []
    for found in compare_derivatives(forward, of, names, point, seed=seed, rtol=rtol):
        derivatives.append(found)
        if progress is not None:
            progress(len(derivatives), len(names))
    suspects = [found.tensor for found in derivatives if found.verdict in ("wrong", "kink")]
    faults = blame(forward, of, suspects, point, seed=seed, rtol=rtol) if suspects else []
    return GradientReport(derivatives, faults)
