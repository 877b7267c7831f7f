"""What a plan is made of: steps that read and write numbered slots."""

from collections.abc import Callable, Mapping
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx_ir as ir

# Every value of a run lives in a slot of one list. The first three have fixed uses.
ABSENT, STATE, DISCARD = range(3)


class Step(NamedTuple):
    """One node, ready to run: `compute` maps the `sources` slots to the `targets` slots.

    The sources are the node's inputs and then, for a node that needs them, the run's state and
    the values that its bodies capture.
    """

    node: ir.Node
    operator: str
    compute: Callable[..., Any]
    sources: tuple[int, ...]
    targets: tuple[int, ...]
    kind: str = ""
    """The name of a standard operator. Empty for functions, fused steps and other domains."""
    schema: onnx.defs.OpSchema | None = None
    attributes: Mapping[str, Any] = {}
    is_fused: bool = False

    def inputs(self, slots: list[Any]) -> list[Any]:
        return [slots[slot] for slot in takewhile(STATE.__ne__, self.sources)]

    def store(self, result: Any, slots: list[Any]) -> None:
        """Puts a kernel's results in their slots. NumPy's scalars become arrays of rank 0."""
        results = result if isinstance(result, tuple) else (result,)
        if len(results) < len(self.targets):
            raise ValueError(f"the node lists {len(self.targets)} outputs, but has {len(results)}")
        for slot, value in zip(self.targets, results, strict=False):
            slots[slot] = np.asarray(value) if isinstance(value, np.generic) else value
        slots[DISCARD] = None
