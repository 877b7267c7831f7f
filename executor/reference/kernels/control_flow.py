"""If, Loop and Scan."""

from typing import Any

from executor.reference.program import Body
from executor.reference.registry import kernel
from interchange.tensors import Array


@kernel("If")
def if_(condition: Array, *, then_branch: Body, else_branch: Body) -> tuple[Any, ...]:
    return then_branch() if condition.item() else else_branch()
