"""A model whose backward pass shows how far each weight and tensor moves the outputs.

Seeded with random signs, the square of a gradient is on average the squared change of the outputs
for a unit change of that tensor. A probe leaves its tensor alone and hands a sum over such squares
back as the gradient of a weight of its own, which also works inside branches and loops.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from interchange.autodiff.backward import backpropagate
from interchange.builder import op
from interchange.builder.leaves import parameter
from interchange.builder.lifting import Environment, Lifter
from interchange.builder.models import LiftedModel
from interchange.builder.value import Value
from interchange.files.copying import copy_model
from interchange.graph.queries import all_values
from interchange.ops.custom_gradients import custom_gradient
from interchange.tensors import DType


class Probe(NamedTuple):
    statistic: Callable[[Value, Value], Value]
    """A float32 vector, from the tensor and its gradient."""
    size: int
    tensor: str


def noise_probe(tensor: str, features: int = 1, axis: int = -1) -> Probe:
    """The squared error that noise of variance 1 causes, for each feature along an axis.

    The axis is the last or the second.
    """

    def statistic(_: Value, gradient: Value) -> Value:
        shape = [-1, features, 1] if axis == -1 else [0, features, -1]
        rows = op.reshape(op.cast(gradient, to=np.float32), shape)
        return op.reduce_sum_square(rows, [0, 2], keepdims=0)

    return Probe(statistic, features, tensor)


def rounding_probe(tensor: str, dtype: DType) -> Probe:
    """The squared error that rounding a float32 tensor to a half type causes."""

    def statistic(x: Value, gradient: Value) -> Value:
        change = op.sub(op.cast(op.cast(x, to=dtype), to=np.float32), x)
        effect = op.where(op.less(op.abs(change), np.inf), op.mul(change, gradient), 0)
        return op.reduce_sum_square(op.reshape(effect, [-1]))

    return Probe(statistic, 1, tensor)


class Probed(NamedTuple):
    model: ir.Model
    seeds: dict[str, str]
    """For each output, the input that takes its gradient."""
    results: dict[str, Probe]
    """For each new output, the probe that it is of. Those out of reach have none."""


def probe(model: ir.Model, outputs: Sequence[str], probes: Sequence[Probe]) -> Probed:
    """For a prepared model. Raises a `GradientError` if an operator on the way has no rule."""
    source = copy_model(model)
    values = {value.name: value for value in all_values(source)}
    sinks = {each: parameter(np.zeros(each.size, np.float32)) for each in probes}
    taps = {_tapped(values[each.tensor]): (each, sinks[each]) for each in sinks}
    source.graph.sort()
    lifted = LiftedModel(source, partial(_ProbingLifter, taps=taps))  # type: ignore[arg-type]
    ys = [lifted.outputs[name] for name in outputs]
    seeds = [lifted.add_input(f"{y.name}_grad", y.type) for y in ys]
    found = backpropagate(zip(ys, seeds, strict=True), {x.term for x in sinks.values()})
    lifted.outputs = {}
    results = {
        lifted.add_output(f"gradient {number}", found[x.term]): key
        for number, (key, x) in enumerate(sinks.items())
        if x.term in found
    }
    names = {name: seed.name or "" for name, seed in zip(outputs, seeds, strict=True)}
    return Probed(lifted.to_model() if results else source, names, results)


def _tapped(value: ir.Value) -> ir.Node:
    """A new Identity between a value and its readers. A body's result counts as one of those."""
    uses = list(value.uses())
    node, graph = ir.node("Identity", [value]), value.graph
    assert graph is not None
    graph.append(node)
    for use in uses:
        use.node.replace_input_with(use.idx, node.outputs[0])
    if value.is_graph_output() and value.producer():
        node.outputs[0].name, value.name = value.name, f"{value.name} (probed)"
        for at in (at for at, output in enumerate(list(graph.outputs)) if output is value):
            graph.outputs[at] = node.outputs[0]
    else:
        node.outputs[0].name = f"{value.name} (probed)"
    return node


@dataclass
class _ProbingLifter(Lifter):
    taps: Mapping[ir.Node, tuple[Probe, Value]] = field(default_factory=dict)

    def _lift_node(self, node: ir.Node, environment: Environment) -> None:
        super()._lift_node(node, environment)
        if node in self.taps:
            each, sink = self.taps[node]

            @custom_gradient
            def tap(x: Value, _: Value) -> tuple[Value, Callable[[Value], tuple[Value, Value]]]:
                return x, lambda g: (g, op.reshape(each.statistic(x, g), [each.size]))

            environment[node.outputs[0]] = tap(environment[node.outputs[0]], sink)
