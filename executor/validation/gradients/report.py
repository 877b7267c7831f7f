"""What a check of gradients found."""

from collections.abc import Sequence
from dataclasses import dataclass

from executor.validation.gradients.blame import GradientFault
from executor.validation.gradients.differences import Derivative
from interchange.errors import listing

_MEANINGS = {
    "ok": "agree with float64 finite differences",
    "wrong": "disagree with float64 finite differences",
    "zero": "are zero on these inputs, which proves little",
    "kink": "could not be checked, as the model has no derivative at these inputs",
}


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
        lines = []
        for verdict, meaning in _MEANINGS.items():
            if names := [found.tensor for found in self.derivatives if found.verdict == verdict]:
                which = "" if verdict == "ok" else f": {listing(names, 4)}"
                lines.append(f"{len(names)} of {len(self.derivatives)} gradients {meaning}{which}.")
        lines += [
            f"At fault: {fault.node!r} ({fault.op_type}), input {fault.input!r}: its rule gives "
            f"{fault.analytic:.6g} where the slope is {fault.numeric:.6g}."
            for fault in self.faults
        ]
        return "\n".join(lines)
