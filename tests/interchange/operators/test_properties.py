"""What the descriptions say holds of the kernels, on valid nodes whose inputs are drawn anew."""

import warnings
from collections import defaultdict
from functools import cache

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

import executor as ex
from interchange.operators.traits import DESCRIPTIONS
from tests.interchange.builder.test_domains import CASES, one_node
from tests.support.nodes import node_model

NODES_OF_EACH = 4


@cache
def examples():
    """For each operator, models of one node with their feeds: onnx's node tests, then our own."""
    with warnings.catch_warnings(action="ignore"):
        cases = [case for case in load_model_tests(kind="node") if len(case.model.graph.node) == 1]
    pairs = [
        (c.model, dict(zip((v.name for v in c.model.graph.input), c.data_sets[0][0], strict=False)))
        for c in cases
    ]
    pairs += [one_node(*row.values) for row in CASES]
    x = np.float32([[1, 2, 3], [4, 5, 6]])
    pairs += [node_model(name, x) for name in ("EyeLike", "RandomNormalLike", "RandomUniformLike")]
    pairs += [node_model(name, x, -x[0]) for name in ("CastLike", "Mean")]
    pairs += [node_model("Cast", x, to=onnx.TensorProto.DOUBLE)]
    found = defaultdict(list)
    for model, feeds in pairs:
        if all(isinstance(x, np.ndarray | np.generic) and x.size for x in feeds.values()):
            found[model.graph.node[0].domain, model.graph.node[0].op_type].append((model, feeds))
    return found


class Node:
    """A node to run on other inputs, which are keyed by position."""

    def __init__(self, model, feeds):
        self.names = dict(enumerate(model.graph.node[0].input))
        self.inputs = {i: np.array(feeds[n]) for i, n in self.names.items() if n in feeds}
        for port in model.graph.input:
            port.type.tensor_type.ClearField("shape")
        self.session = ex.Session(model, "reference", seed=0)

    def __call__(self, changed=()):
        feeds = {self.names[i]: x for i, x in (self.inputs | dict(changed)).items()}
        return next(iter(self.session.run(feeds).values()))


def each_operator(trait):
    keys = [key for key, facts in DESCRIPTIONS.items() if getattr(facts, trait)]
    return pytest.mark.parametrize("key", keys, ids=[".".join(filter(None, key)) for key in keys])


def nodes(key):
    chosen = np.random.default_rng(0).permutation(len(examples()[key]))[:NODES_OF_EACH]
    assert len(chosen), "This operator needs an example."
    return [Node(*examples()[key][index]) for index in chosen]


def shuffled(x, rng):
    return rng.permutation(x.ravel()).reshape(x.shape)


def differs(a, b):
    return (a != b) & ((a == a) | (b == b))


@each_operator("elementwise")
def test_an_element_changes_only_the_result_in_its_place(key):
    rng = np.random.default_rng(0)
    for node in nodes(key):
        y = node()
        for position, x in node.inputs.items():
            if position in DESCRIPTIONS[key].settings:
                continue
            chosen = rng.random(x.shape) < 0.3
            changed = node({position: np.where(chosen, shuffled(x, rng), x).astype(x.dtype)})
            if position not in DESCRIPTIONS[key].unread:
                assert not (differs(changed, y) & ~np.broadcast_to(chosen, y.shape)).any()


@each_operator("broadcasts")
def test_the_result_has_the_broadcast_shape(key):
    for node in nodes(key):
        inputs = {i: np.resize(x, (i + 2, *[1] * i)) for i, x in node.inputs.items()}
        assert node(inputs).shape == np.broadcast_shapes(*(x.shape for x in inputs.values()))


@each_operator("commutative")
def test_the_order_of_the_inputs_does_not_matter(key):
    rng = np.random.default_rng(0)
    for node in nodes(key):
        inputs = [shuffled(x, rng) for x in node.inputs.values()]
        assert not differs(node(enumerate(inputs)), node(enumerate(inputs[::-1]))).any()


def typed(numbers, like):
    return (numbers.astype(str) if like.dtype == object else numbers).astype(like.dtype)


def tagged(node, positions, rng):
    """The inputs at these positions, filled with random numbers that every type holds."""
    inputs = {i: x for i, x in node.inputs.items() if i in positions}
    return {i: typed(rng.integers(1, 8, x.shape), x) for i, x in inputs.items()}


@each_operator("moves")
def test_elements_move_whatever_their_values(key):
    facts, rng = DESCRIPTIONS[key], np.random.default_rng(0)
    for node in nodes(key):
        # Moving commutes with any map of the elements. This one keeps the zeros of Pad.
        inputs, table = tagged(node, facts.moves, rng), np.array([0, *rng.permutation(7) + 1])
        mapped = {i: typed(table[x.astype(int)], x) for i, x in inputs.items()}
        y = node(inputs).astype(int)
        assert (node(mapped).astype(int) == table[y]).all()
        if facts.is_view:
            assert sorted(y.flat) == sorted(inputs[0].flat)


@each_operator("chooses")
def test_chosen_elements_are_among_the_inputs(key):
    for node in nodes(key):
        inputs = [x.ravel() for i, x in node.inputs.items() if i in DESCRIPTIONS[key].chooses]
        assert np.isin(node(), np.concatenate(inputs)).all()


@each_operator("unread")
def test_the_values_of_unread_inputs_do_not_matter(key):
    for node in nodes(key):
        changed = tagged(node, DESCRIPTIONS[key].unread, np.random.default_rng(0))
        assert not differs(node(changed), node()).any()


@each_operator("defaults")
def test_defaults_are_those_of_onnxruntime(key):
    (schema, *_) = (s for s in get_all_operator_schema() if (s.domain, s.name) == key)
    for name, formal in schema.attributes.items():
        theirs = onnx.AttributeProto.FromString(formal._default_value)
        if theirs.type and name in DESCRIPTIONS[key].defaults:
            ours = onnx.helper.make_attribute(name, DESCRIPTIONS[key].defaults[name])
            assert onnx.helper.get_attribute_value(ours) == onnx.helper.get_attribute_value(theirs)
