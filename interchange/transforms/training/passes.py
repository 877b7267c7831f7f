"""A gradient model cut in two, for a caller who has the outputs' gradients only later."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import onnx_ir as ir

from interchange.autodiff import registry
from interchange.autodiff.activity import depends_on
from interchange.autodiff.backward import backpropagate
from interchange.autodiff.cotangents import or_zeros
from interchange.autodiff.selection import DifferentiableModel
from interchange.builder import op
from interchange.files import ModelLike, as_model
from interchange.graph.editing import discard_unused
from interchange.graph.extraction import ancestors, entries, extract
from interchange.graph.flow import constant_values
from interchange.tensors import onnx_type
from interchange.transforms.inference import infer_terms
from interchange.transforms.training.modes import prepare_for_training, statistics_updates


class Passes(NamedTuple):
    forward: ir.Model
    """It gives the model's outputs, and all that `backward` reads of its work."""
    backward: ir.Model | None
    outputs: list[str]
    seeds: dict[str, str]
    """For each output that has a gradient, the input of `backward` that takes it."""
    gradients: dict[str, str]
    """For each input or weight that the outputs depend on, the output of `backward`."""
    reached: dict[str, set[str]]
    """For each output that has a gradient, the inputs and weights that it depends on."""
    statistics: dict[str, str]
    """For each running statistic, the output of `forward` with its next value."""


def split_passes(
    model: ModelLike, weights: Collection[str], wrt: Sequence[str], straight_through: bool
) -> Passes:
    """`weights` become inputs of both models."""
    source = as_model(model)
    prepare_for_training(source)
    lifted = DifferentiableModel(source)
    outputs, every = list(lifted.outputs), list(lifted.outputs.values())
    ys = {n: y for n, y in lifted.outputs.items() if y.type.is_float and not y.type.container}
    given = dict(zip(wrt, lifted.select(wrt) if wrt else (), strict=True))
    sources = {name: depends_on([y]) for name, y in ys.items() if given}
    reached = {y: {n for n, x in given.items() if x.term in own} for y, own in sources.items()}
    used = [name for name in wrt if any(name in own for own in reached.values())]
    seeds = {name: lifted.add_input(f"{name}_grad", y.type) for name, y in ys.items() if used}
    with registry.straight_through(straight_through):
        xs = lifted.select_wrt(used, list(ys.values())) if used else []
        pairs = [(ys[name], seed) for name, seed in seeds.items()]
        # An output that the caller leaves unused gets zeros, which must stay zeros.
        found = backpropagate(pairs, [x.term for x in xs], masked=len(seeds) > 1)
    gradients = {
        name: lifted.add_output(f"{name}_grad", op.identity(or_zeros(found.get(x.term), x)))
        for name, x in zip(used, xs, strict=True)
    }
    updates = statistics_updates(every, xs)
    statistics = {
        old.name or "": lifted.add_output(f"{old.name}_next", new) for old, new in updates
    }
    for name in weights:
        lifted.turn_into_input(lifted.tensors[name])
    whole = lifted.to_model()
    inputs = {name: seed.name or "" for name, seed in seeds.items()}
    backward = _cut_off(whole, gradients.values(), inputs.values()) if used else None
    return Passes(whole, backward, outputs, inputs, gradients, reached, statistics)


def _cut_off(whole: ir.Model, gradients: Collection[str], seeds: Collection[str]) -> ir.Model:
    """Takes the backward pass out of a model, which then gives what that reads."""
    graph, terms = whole.graph, infer_terms(whole)
    late = [value for value in graph.outputs if value.name in gradients]
    early = [value for value in graph.outputs if value.name not in gradients]
    forward, constants = set(ancestors(list(graph), early)), constant_values(graph)
    own = [n for n in graph if n not in forward or constants.issuperset(n.outputs)]
    nodes = ancestors(own, late)
    saved = [value for value in entries(nodes) if value.producer() and value not in early]
    for value in saved:
        of = terms[value].type
        value.type = of.container or ir.TensorType(onnx_type(of.dtype))
        value.shape = None if of.shape is None else ir.Shape(of.public_shape or ())
    backward = extract(whole, nodes, late)
    read = {value.name for value in backward.graph.inputs}
    for seed in [value for value in graph.inputs if value.name in seeds]:
        graph.inputs.remove(seed)
        if seed.name not in read:
            backward.graph.inputs.append(ir.Value(name=seed.name, type=seed.type))
    graph.outputs.clear()
    graph.outputs.extend([*early, *saved])
    discard_unused(late)
    return backward
