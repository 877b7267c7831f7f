"""Gives random operators the same draws on every runtime, by storing the draws in the model."""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.random import Generator

from interchange.builder import op
from interchange.builder.leaves import constant
from interchange.builder.value import Value
from interchange.graph.queries import is_random, node_label
from interchange.transforms.rewriting import Rewriter, equivalent

_STORED = 4099  # A prime, so that rows of any usual width differ from each other.
_FLOAT = ir.DataType.FLOAT
STANDS_FOR = "onnxloom.stands_for"
"""In a new node's `meta`: the name, output and operator of the random node that it replaces."""


def pin_draws(model: ir.Model, seed: int, like: Sequence[str] = ()) -> tuple[list[str], list[str]]:
    """Replaces random nodes in place. Returns the names of those replaced and of those left.

    `like` names the random nodes of another model, whose draws are shared by name or else in order.
    """
    pinned: list[str] = []
    left: list[str] = []
    nodes = list(filter(is_random, model.graph.all_nodes()))
    labels = set(map(node_label, nodes))
    spare = (label for label in like if label not in labels)
    rewriter = Rewriter(model)
    for node in nodes:
        label = node_label(node)
        key = label if label in like else next(spare, label)
        rng = np.random.default_rng([seed, zlib.crc32(key.encode())])
        identity = label, node.outputs[0].name or "", node.op_type
        added = [new for rule in _RULES for new in rewriter.apply(rule, node, rng=rng)]
        for new in added:
            new.meta[STANDS_FOR] = identity
        (pinned if added else left).append(label)
    return pinned, left


@equivalent("RandomNormal", "RandomNormalLike")
def _normal(x: Value | None, *, rng: Generator, mean: float, scale: float, **rest: Any) -> Value:
    return _filled(rng.normal(mean, scale, _STORED), x, **rest)


@equivalent("RandomUniform", "RandomUniformLike")
def _uniform(x: Value | None, *, rng: Generator, low: float, high: float, **rest: Any) -> Value:
    return _filled(rng.uniform(low, high, _STORED), x, **rest)


@equivalent("Bernoulli")
def _bernoulli(x: Value, *, rng: Generator, dtype: int | None, seed: float | None) -> Value:
    draws = _repeated(rng.random(_STORED), op.shape(x))
    return op.cast(op.less(draws, op.cast(x, to=_FLOAT)), to=dtype or x.dtype)


@equivalent("Dropout")
def _dropout(
    x: Value, given: Value | None, training: Value, *, rng: Generator, seed: int | None
) -> tuple[Value, Value]:
    ratio = 0.5 if given is None else op.cast(given, to=_FLOAT)
    rate = op.mul(ratio, op.cast(training, to=_FLOAT))
    kept = op.not_(op.less(_repeated(rng.random(_STORED), op.shape(x)), rate))
    factor = op.div(op.cast(kept, to=_FLOAT), op.sub(1, rate))
    return op.mul(x, op.cast(factor, to=x.dtype)), kept


@equivalent("Multinomial")
def _multinomial(
    logits: Value, *, rng: Generator, dtype: int, sample_size: int, seed: float | None
) -> Value:
    """Counts, for each draw, the cumulative probabilities that lie below it."""
    probabilities = op.softmax(op.cast(logits, to=_FLOAT))
    cumulative = op.slice(op.cum_sum(probabilities, np.int64(1)), [0], [-1], [1])
    shape = op.concat(op.gather(op.shape(logits), [0]), [1, sample_size], axis=0)
    below = op.less(op.reshape(cumulative, [0, 0, 1]), _repeated(rng.random(_STORED), shape))
    return op.cast(op.reduce_sum(op.cast(below, to=_FLOAT), [1], keepdims=0), to=dtype)


_RULES = _normal, _uniform, _bernoulli, _dropout, _multinomial


def _filled(
    pool: Any, like: Value | None, shape: Any = None, dtype: int | None = None, seed: Any = None
) -> Value:
    if like is None:
        return op.cast(constant(np.resize(pool, shape), np.float32), to=dtype or _FLOAT)
    return op.cast(_repeated(pool, op.shape(like)), to=dtype or like.dtype)


def _repeated(pool: Any, shape: Value) -> Value:
    positions = op.mod(op.range(0, op.reduce_prod(shape, keepdims=0), 1), _STORED)
    return op.reshape(op.gather(constant(pool, np.float32), positions), shape)
