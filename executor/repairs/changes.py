"""What a repair has done."""

from dataclasses import dataclass

import onnx_ir as ir

from executor.validation.report import Report


@dataclass(frozen=True)
class Change:
    description: str
    nodes: tuple[str, ...] = ()
    """The nodes that were replaced, as `name (OpType)`. None, for a change to the file."""
    backend: str = ""
    """The backend whose fault called for it."""
    seconds_before: float | None = None
    """The time of these nodes alone on that backend, unless it could not run them."""
    seconds_after: float | None = None

    def __str__(self) -> str:
        if not self.nodes:
            return self.description
        more = f" and {len(self.nodes) - 1} more" if len(self.nodes) > 1 else ""
        text = f"{self.nodes[0]}{more}: {self.description}"
        if self.seconds_after is None:
            return text
        before = (
            "did not run" if self.seconds_before is None else f"{self.seconds_before * 1e3:.3g} ms"
        )
        return f"{text}. On {self.backend}: {self.seconds_after * 1e3:.3g} ms, before {before}"


@dataclass(frozen=True)
class RepairResult:
    model: ir.Model
    changes: list[Change]
    report: Report
    """The check of `model`, on samples and sizes beyond those that guided the changes."""
