"""What a check of gradients found."""

from collections.abc import Sequence
from dataclasses import dataclass

from executor.gradient_check.blame import GradientFault
from executor.gradient_check.differences import Derivative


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
