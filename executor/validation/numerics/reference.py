"""The reference executor as the oracle."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np
import onnx_ir as ir

from executor.reference.precision import widen
from executor.reference.program import Hook
from executor.runtimes.base import Settings
from executor.runtimes.reference import ReferenceRuntime
from executor.validation.numerics.rounding import RoundingNoise
from interchange.errors import ModelError
from interchange.graph.moves import readers
from interchange.operators import traits
from interchange.tensors import HALF_TYPES, numpy_type

Feeds = Mapping[str, Any]


class Reference:
    """One model on the reference executor, in its declared types and in float64."""

    def __init__(self, model: ir.Model) -> None:
        self.model = model
        self.outputs = tuple(value.name or "" for value in model.graph.outputs)
        self.half_casts = {
            node: dtype
            for node in model.graph.all_nodes()
            if traits(node).converts and "to" in node.attributes
            if (dtype := numpy_type(node.attributes["to"].as_int())) in HALF_TYPES
        }

    @cached_property
    def _native(self) -> ReferenceRuntime:
        # Most runs have a hook, and so need another plan than the usual one.
        return ReferenceRuntime(self.model, Settings(seed=0), lazy=True)

    @cached_property
    def _exact(self) -> ReferenceRuntime:
        return ReferenceRuntime(self.model, Settings(precision="float64", seed=0), frugal=True)

    @cached_property
    def tested_inputs(self) -> set[str]:
        """These meet a threshold as they are, and so no rounding can move them across it."""
        inputs = (v for v in self.model.graph.inputs if v.dtype != ir.DataType.DOUBLE)
        tests = {v.name or "": [traits(node) for node, _ in readers(v)] for v in inputs}
        return {name for name, uses in tests.items() if any(t.compares or t.splits for t in uses)}

    def including(self, names: Iterable[str]) -> "Reference":
        """The same, with some tensors of the main graph as further outputs."""
        other = copy(self)
        other.outputs = tuple(dict.fromkeys((*self.outputs, *names)))
        return other

    def problem(self) -> str | None:
        """Why the reference cannot run the model, if it cannot."""
        try:
            _ = self._exact
        except ModelError as error:
            return str(error)
        return None

    def native(
        self, feeds: Feeds, hook: Hook | None = None, outputs: Sequence[str] | None = None
    ) -> dict[str, Any]:
        names = self.outputs if outputs is None else tuple(outputs)
        return dict(zip(names, self._native.run(feeds, names, hook), strict=True))

    def disturbed(
        self, feeds: Feeds, noise: RoundingNoise, hook: Hook | None = None
    ) -> dict[str, Any]:
        """Runs in the declared types, with noise on the feeds and after each node."""
        spared = () if noise.is_coarse else self.tested_inputs
        feeds = {name: x if name in spared else noise.disturbed(x) for name, x in feeds.items()}
        return self.native(feeds, _in_turn(noise, hook))

    def exact(self, feeds: Feeds, hook: Hook | None = None) -> dict[str, Any]:
        """Runs in float64. A Cast to a half type still rounds, since the model asks for that."""

        def rounding(node: ir.Node, inputs: Sequence[Any], outputs: list[Any]) -> None:
            if node in self.half_casts:
                outputs[0] = outputs[0].astype(self.half_casts[node]).astype(np.float64)

        wide = {name: widen(feed) for name, feed in feeds.items()}
        hook = _in_turn(rounding, hook) if self.half_casts else hook
        return dict(zip(self.outputs, self._exact.run(wide, self.outputs, hook), strict=True))


def _in_turn(first: Hook, second: Hook | None) -> Hook:
    def both(node: ir.Node, inputs: Sequence[Any], outputs: list[Any]) -> None:
        first(node, inputs, outputs)
        if second is not None:
            second(node, inputs, outputs)

    return both
