"""Frees a batch size that is baked into a graph which declares it free.

The file itself says what is right: a larger batch must give what its parts give, one by one.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from math import prod
from typing import Any, cast

import numpy as np
import onnx_ir as ir

from executor.ports import Port
from executor.repairs.changes import Change
from executor.repairs.pieces import label
from executor.validation.graphs.submodels import recorded
from executor.validation.inputs.dimensions import keyed
from executor.validation.inputs.search import generate_feeds
from executor.validation.numerics.deviation import measure
from executor.validation.numerics.reference import Reference
from executor.validation.numerics.tolerance import Tolerance
from interchange.builder import op
from interchange.builder.value import Value
from interchange.errors import Error, ExecutionError, InputError
from interchange.files.copying import copy_model
from interchange.graph.constants import is_fed
from interchange.graph.editing import discard_unused
from interchange.graph.flow import constant_values
from interchange.graph.queries import declared_shape
from interchange.operators import traits
from interchange.signatures import Signature
from interchange.tensors import Array, onnx_type
from interchange.transforms.rewriting import Rewriter


class _Stop(Exception):
    """A node has dropped the larger batch, without failing."""


def free_batch(model: ir.Model) -> tuple[ir.Model, list[Change]]:
    """The model for any batch size. It is returned as it is unless that has been shown to work."""
    with suppress(Error):
        freeing = _Freeing(copy_model(model))
        if (nodes := freeing.run()) and freeing.is_right(Reference(model)):
            return freeing.model, [Change("takes its batch size from the input", tuple(nodes))]
    return model, []


class _Freeing:
    def __init__(self, model: ir.Model) -> None:
        self.model, signature = model, Signature(model)
        axes = {v: signature[v.name or ""].batch_axis for v in model.graph.inputs if is_fed(v)}
        self._axes = {
            value: axis
            for value, axis in axes.items()
            if axis is not None and not isinstance((declared_shape(value) or ())[axis], int)
        }
        if not self._axes:
            raise ExecutionError("No input has a free batch axis.")
        self._lead, self._axis = next(iter(self._axes.items()))
        one_row = {
            str((keyed(Port.of(value)) or ())[axis]): 1 for value, axis in self._axes.items()
        }
        try:
            first = generate_feeds(model, sizes=one_row)
        except InputError:
            first = generate_feeds(model)
        shapes = {name: x.shape for name, x in first.items() if isinstance(x, np.ndarray)}
        self._parts = [first, *(generate_feeds(model, sizes=shapes, seed=seed) for seed in (1, 2))]
        shared = {name: x for name, x in first.items() if all(v.name != name for v in self._axes)}
        self._parts = [part | shared for part in self._parts]
        self._size = first[self._lead.name or ""].shape[self._axis]

    def _joined(self, count: int) -> dict[str, Any]:
        parts = self._parts[:count]
        joined = {
            v.name or "": np.concatenate([p[v.name or ""] for p in parts], a)
            for v, a in self._axes.items()
        }
        return parts[0] | joined

    def run(self) -> list[str]:
        """Mends one node after another, and gives their labels: none, if one cannot be mended."""
        mended: list[str] = []
        while (node := self._first_obstacle()) is not None:
            if label(node) in mended or not self._mend(node):
                return []
            mended.append(label(node))
        return mended

    def _first_obstacle(self) -> ir.Node | None:
        """The first node that fails on twice the batch, or whose batch axis does not grow."""
        graph, small, done = self.model.graph, dict[ir.Node, Any](), set[ir.Node]()
        reference, stored = Reference(self.model), constant_values(graph)

        def note(node: ir.Node, inputs: Sequence[Any], outputs: list[Any]) -> None:
            is_fixed = any(node.inputs[at] in stored for at in _size_inputs(node))
            small[node] = (inputs[0], outputs[0].shape) if is_fixed else None

        def watch(node: ir.Node, inputs: Sequence[Any], outputs: list[Any]) -> None:
            if small.get(node) and inputs[0].size > small[node][0].size:
                x, shape = small[node]
                place = _batch_place(node, x, inputs[0], shape)
                if outputs[0].shape[place] == shape[place]:
                    raise _Stop
            done.add(node)

        reference.native(self._parts[0], note)
        try:
            reference.native(self._joined(2), watch)
        except (ExecutionError, _Stop):
            return next(node for node in graph if node in small and node not in done)
        return None

    def _mend(self, node: ir.Node) -> bool:
        reference, wanted = Reference(self.model), {*node.inputs, *node.outputs}
        small = recorded(partial(reference.native, self._parts[0]), wanted, None)
        given = {value: value.name or "" for value in node.inputs if value}
        large = reference.native(self._joined(2), outputs=list(given.values()))
        grown = {v: large[name] for v, name in given.items() if large[name].shape != small[v].shape}
        before = list(node.inputs)
        for changes in self._ways(node, small, grown):
            for position, change in changes.items():
                old = cast(ir.Value, before[position])
                old.type = ir.TensorType(onnx_type(small[old].dtype))
                for new in Rewriter(self.model).insert(node, change, old, self._lead):
                    node.replace_input_with(position, new)
            with suppress(ExecutionError):
                Reference(self.model).native(self._joined(2), outputs=[node.outputs[0].name or ""])
                return True
            tried = list(filter(None, node.inputs))
            for position, value in enumerate(before):
                node.replace_input_with(position, value)
            discard_unused(tried)
        return False

    def _ways(
        self, node: ir.Node, small: Mapping[Any, Array], grown: Mapping[ir.Value, Array]
    ) -> Iterator[dict[int, Callable[[Value, Value], Value]]]:
        """For some inputs, how to compute each from what it is now and from the model's input."""
        x, sized = node.inputs[0], _size_inputs(node)
        if sized and x is not None and x in grown:
            place = _batch_place(node, small[x], grown[x], small[node.outputs[0]].shape)
            count = small[node.inputs[sized[0]]].size
            yield {sized[0]: partial(self._scaled, place=place % count, count=count)}
            return
        # An operand that was made for the example's batch, such as a first state or a class token.
        fixed = {at: small[v].shape for at, v in enumerate(node.inputs) if v and v not in grown}
        for axis in range(max(map(len, fixed.values()), default=0)):
            own = [at for at, shape in fixed.items() if shape[axis:][:1] == (self._size,)]
            for count in range(1, len(own) + 1):
                yield dict.fromkeys(own[-count:], partial(self._repeated, axis=axis))

    def _batch(self, lead: Value) -> Value:
        return op.gather(op.shape(lead), self._axis)

    def _scaled(self, sizes: Value, lead: Value, *, place: int, count: int) -> Value:
        is_batch = np.arange(count) == place
        scaled = op.div(op.mul(sizes, self._batch(lead)), self._size)
        return op.add(
            op.mul(sizes, (~is_batch).astype(np.int64)), op.mul(scaled, is_batch.astype(np.int64))
        )

    def _repeated(self, x: Value, lead: Value, *, axis: int) -> Value:
        rows = op.range(np.int64(0), self._batch(lead), 1)
        return op.gather(x, op.mod(rows, self._size), axis=axis)

    def is_right(self, original: Reference) -> bool:
        """On a third size, which no change was made for."""
        parts = [original.exact(part) for part in self._parts]
        for name, found in Reference(self.model).exact(self._joined(len(parts))).items():
            own = [part[name] for part in parts]
            if not isinstance(found, np.ndarray) or found.ndim != own[0].ndim:
                return False
            axes = np.flatnonzero(np.not_equal(found.shape, own[0].shape))
            right = np.concatenate(own, axes[0]) if len(axes) else own[0]
            if not measure(found, right, tolerance=Tolerance().computed_in("float32")).agrees:
                return False
        return True


def _size_inputs(node: ir.Node) -> list[int]:
    """The inputs that give the result's shape. Scales are no sizes."""
    given = (at for at, v in enumerate(node.inputs) if v and at and at in traits(node).sizes)
    return list(given)[-1:]


def _batch_place(node: ir.Node, small: Array, large: Array, shape: Sequence[int]) -> int:
    """The result's axis that holds the batch. In a view, that is where the second part starts."""
    if not traits(node).is_view:
        return int(np.argmax(np.not_equal(small.shape, large.shape))) - small.ndim
    is_near = np.isclose(small.ravel(), large.ravel()[: small.size], rtol=1e-3, atol=1e-6)
    length = small.size if is_near.all() else int(np.argmin(is_near))
    spans = [prod(shape[axis:]) for axis in range(len(shape))]
    return spans.index(min(span for span in spans if span >= length))
