"""Values for inputs that are shapes, sizes or axes, which have to fit the tensor they go with."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple, TypeAlias

import onnx_ir as ir

from interchange.graph.moves import readers
from interchange.graph.queries import declared_shape
from interchange.operators import traits


class Use(NamedTuple):
    """An input as one node reads it."""

    shape: tuple[int, ...]
    """That of the node's data."""
    size: int
    """How many numbers the input holds."""
    attributes: dict[str, Any]

    @property
    def length(self) -> int:
        return self.shape[int(self.attributes.get("axis", 0))]


_Rule: TypeAlias = Callable[[Use], Sequence[float]]
_RULES: dict[tuple[str, int], _Rule] = {}


class Fit(NamedTuple):
    node: ir.Node
    rule: _Rule

    def numbers(self, use: Use) -> Sequence[float]:
        """A size that the file declares for the result comes before any guess."""
        declared = declared_shape(self.node.outputs[0]) or ()
        known = [size for size in declared if isinstance(size, int)]
        is_shape = self.rule in (_reshaped, _expanded, _doubled)
        return known if is_shape and len(known) == len(declared) == use.size else self.rule(use)


def fit_for(value: ir.Value) -> Fit | None:
    """The first node that reads all of an input as a shape, as sizes or as axes."""
    for node, index in readers(value, lambda node, at: not at and _keeps_all(node)):
        rule = _first_axes if traits(node).reduces and index else _RULES.get((node.op_type, index))
        if rule:
            return Fit(node, rule)
    return None


def _keeps_all(node: ir.Node) -> bool:
    return traits(node).is_view or traits(node).converts


def _rule(**positions: int) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        _RULES.update(dict.fromkeys(positions.items(), rule))
        return rule

    return register


@_rule(Reshape=1)
def _reshaped(use: Use) -> Sequence[float]:
    sizes = [*use.shape, *[1] * use.size]
    return [*sizes[: use.size - 1], prod(sizes[use.size - 1 :])]


@_rule(Expand=1)
def _expanded(use: Use) -> Sequence[float]:
    return [2 if size == 1 else size for size in (*[1] * use.size, *use.shape)[-use.size :]]


@_rule(Resize=2, Upsample=1)
def _scales(use: Use) -> Sequence[float]:
    """Runtimes resize neither the batch nor the channels."""
    axes = use.attributes.get("axes") or range(use.size)
    return [2 if axis % len(use.shape) >= min(2, len(use.shape) - 1) else 1 for axis in axes]


@_rule(Resize=3)
def _doubled(use: Use) -> Sequence[float]:
    axes = use.attributes.get("axes") or range(use.size)
    return [use.shape[axis] * scale for axis, scale in zip(axes, _scales(use), strict=True)]


@_rule(Unsqueeze=1, Slice=3, Pad=3, CumSum=1, CumProd=1)
def _first_axes(use: Use) -> Sequence[float]:
    start = int(use.size < len(use.shape))
    return range(start, start + use.size)


@_rule(Squeeze=1)
def _single_axes(use: Use) -> Sequence[float]:
    return [axis for axis, size in enumerate(use.shape) if size == 1][: use.size]


@_rule(Slice=1)
def _starts(use: Use) -> Sequence[float]:
    return [int(min(use.shape, default=0) > 1)] * use.size


@_rule(Slice=2)
def _ends(use: Use) -> Sequence[float]:
    return [max(use.shape, default=0)] * use.size


@_rule(Slice=4, Pad=1)
def _ones(use: Use) -> Sequence[float]:
    return [1] * use.size


@_rule(Split=1, SplitToSequence=1)
def _parts(use: Use) -> Sequence[float]:
    share, rest = divmod(use.length, use.size)
    return [share + (part < rest) for part in range(use.size)]


@_rule(TopK=1)
def _some(use: Use) -> Sequence[float]:
    return [min(use.length, 3)]
