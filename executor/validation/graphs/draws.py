"""Gives random operators the same draws on every runtime, by storing the draws in the model."""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from interchange.graph.insertion import Inserter
from interchange.graph.queries import is_random, node_label

_STORED = 4099  # A prime, so that rows of any usual width differ from each other.
_FLOAT = ir.DataType.FLOAT
STANDS_FOR = "onnxloom.stands_for"
"""In a new node's `meta`: the name, output and operator of the random node that it replaces."""


def pin_draws(model: ir.Model, seed: int, like: Sequence[str] = ()) -> tuple[list[str], list[str]]:
    """Replaces random nodes in place. Returns the names of those replaced and of those left.

    `like` names the random nodes of another model, whose draws are shared by name or else in order.
    """
    opset = model.opset_imports.get("", 1)
    pinned: list[str] = []
    left: list[str] = []
    nodes = list(filter(is_random, model.graph.all_nodes()))
    labels = set(map(node_label, nodes))
    spare = (label for label in like if label not in labels)
    for node in nodes:
        label = node_label(node)
        key = label if label in like else next(spare, label)
        rng = np.random.default_rng([seed, zlib.crc32(key.encode())])
        add = Inserter(node, "draws")
        identity = label, node.outputs[0].name or "", node.op_type
        graph = node.graph or ()
        others = set(graph)
        if results := _replacement(add, node, rng, opset):
            add.replace_anchor(results)
            for new in set(graph) - others:
                new.meta[STANDS_FOR] = identity
        (pinned if results else left).append(label)
    return pinned, left


def _replacement(
    add: Inserter, node: ir.Node, rng: np.random.Generator, opset: int
) -> list[ir.Value]:
    attributes: dict[str, Any] = {name: a.value for name, a in node.attributes.items()}
    if "Normal" in node.op_type:
        pool = rng.normal(attributes.get("mean", 0), attributes.get("scale", 1), _STORED)
    else:
        pool = rng.uniform(attributes.get("low", 0), attributes.get("high", 1), _STORED)
    pool = pool.astype(np.float32)
    if "shape" in attributes:
        stored = add.constant(np.resize(pool, attributes["shape"]))
        return [add("Cast", stored, to=attributes.get("dtype", _FLOAT))]
    if opset < 11:  # There is no Range to repeat the draws with.
        return []

    x = node.inputs[0]
    assert x is not None
    if node.op_type == "Multinomial":
        return [_multinomial(add, x, pool, attributes, opset)]
    draws = _repeated(add, pool, add("Shape", x))
    if node.op_type == "Dropout":
        return _dropout(add, node, draws, opset)
    if node.op_type == "Bernoulli":
        draws = add("Less", draws, add("Cast", x, to=_FLOAT))
    if "dtype" in attributes:
        return [add("Cast", draws, to=attributes["dtype"])]
    return [_like(add, draws, x, opset)]


def _repeated(add: Inserter, pool: Any, shape: ir.Value) -> ir.Value:
    count = add("ReduceProd", shape, keepdims=0)
    positions = add("Mod", add("Range", np.int64(0), count, np.int64(1)), np.int64(_STORED))
    return add("Reshape", add("Gather", pool, positions), shape)


def _like(add: Inserter, value: ir.Value, x: ir.Value, opset: int) -> ir.Value:
    if x.dtype is None and opset >= 15:
        return add("CastLike", value, x)
    return add("Cast", value, to=x.dtype or _FLOAT)


def _dropout(add: Inserter, node: ir.Node, draws: ir.Value, opset: int) -> list[ir.Value]:
    x, given, training = node.inputs
    assert x is not None
    ratio = np.float32(0.5) if given is None else add("Cast", given, to=_FLOAT)
    ratio = add("Mul", ratio, add("Cast", training, to=_FLOAT))
    kept = add("Not", add("Less", draws, ratio))
    factor = add("Div", add("Cast", kept, to=_FLOAT), add("Sub", np.float32(1), ratio))
    return [add("Mul", x, _like(add, factor, x, opset)), kept]


def _multinomial(
    add: Inserter, logits: ir.Value, pool: Any, attributes: dict[str, Any], opset: int
) -> ir.Value:
    """Counts, for each draw, the cumulative probabilities that lie below it."""
    probabilities = add("Softmax", add("Cast", logits, to=_FLOAT), axis=1)
    cumulative = add("Slice", add("CumSum", probabilities, np.int64(1)), [0], [-1], [1])
    rows = add("Gather", add("Shape", logits), [0])
    draws = _repeated(add, pool, add("Concat", rows, [1, attributes.get("sample_size", 1)], axis=0))
    below = add("Cast", add("Less", add("Reshape", cumulative, [0, 0, 1]), draws), to=_FLOAT)
    if opset >= 13:
        counts = add("ReduceSum", below, [1], keepdims=0)
    else:
        counts = add("ReduceSum", below, axes=[1], keepdims=0)
    return add("Cast", counts, to=attributes.get("dtype", ir.DataType.INT32))
