"""Leaves, types, scopes, names, and the bytes that a program gives."""

import gc
import os
import subprocess
import sys
import traceback
from dataclasses import FrozenInstanceError

import numpy as np
import onnx
import pytest

import executor as ex
import interchange as ix
from interchange import op
from interchange.builder.calls import assume
from tests.support.expressions import assert_computes

PROGRAM = """
import interchange as ix
from interchange.builder.calls import assume

def program():
    x = ix.input("x", "float32", [None, 3])
    w = ix.parameter([[1.0, 2.0, 3.0]] * 3, "w").normal_()
    with ix.name_scope("layer"):
        y = ix.scan(lambda s, row: (ix.cond(s.sum() > 0, ix.tanh, ix.exp, s @ w + row), s), w[0], x)
    loss = (ix.gamma(y[1].abs(), seed=1) + y[0].detach()).sum()
    model = ix.build({"loss": loss, "slope": ix.gradients(loss, w)}, metadata={"b": "1", "a": "2"})
    models = model, ix.grad(model, "loss", ["w", "x"]), ix.grad("example:tagger")
    return b"".join(ix.to_proto(each).SerializeToString() for each in models)
"""


def names(values):
    return [value.name for value in values]


def test_a_model_declares_its_inputs_outputs_and_metadata():
    b = ix.input("b", np.int32, ["batch"])
    ix.input("unused", "float32", [])
    a = ix.input("a", "float32", ["batch", None, 8])
    outputs = {"y": a.sum(2) * b[:, None], "a_again": a, "fixed": 1.5}
    model = ix.to_proto(ix.build(outputs, metadata={"author": "a <b>"}))
    onnx.checker.check_model(model, full_check=True)
    assert (model.ir_version, model.opset_import[0].version) == (8, 18)
    assert (names(model.graph.input), names(model.graph.output)) == (["b", "a"], list(outputs))
    sizes = model.graph.output[0].type.tensor_type.shape.dim
    assert [(size.dim_param, size.HasField("dim_value")) for size in sizes] == [
        ("batch", False),
        ("", False),
    ]
    assert {entry.key: entry.value for entry in model.metadata_props} == {"author": "a <b>"}


@pytest.mark.parametrize(
    ("data", "dtype"),
    [(1.5, "float32"), ([1, 2], "int64"), (True, "bool"), (np.ones(2), "float64"), (["é"], "O")],
)
def test_constants_keep_their_data(data, dtype):
    result = ex.evaluate(ix.constant(data))
    assert result.dtype == dtype
    np.testing.assert_array_equal(result, data)


def test_long_is_int64_whatever_the_size_of_a_long_in_c():
    assert ix.constant(2**40, "long").dtype == np.int64


def test_later_writes_to_an_array_do_not_reach_the_expression():
    array = np.ones(2, np.float32)
    y = ix.parameter(array) + array
    array[:] = 7
    assert_computes(y, np.float32([2, 2]))


def test_equal_literals_are_written_once_and_dead_nodes_not_at_all():
    x = ix.input("x", "float32", [])
    x.exp()
    model = ix.build({"y": (x * 2 + 2) * -0.0 + 0.0})
    kinds = [node.op_type for node in model.graph]
    assert (kinds.count("Constant"), kinds.count("Exp")) == (3, 0)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: ix.input("", "float32", []), "non-empty string"),
        (lambda: ix.input("x", "floaty", []), "not an element type"),
        (lambda: ix.input("x", "float32", 3), "must be a list"),
        (lambda: ix.input("x", "float32", [-1]), "a size, a name or None"),
        (lambda: ix.constant([[1], [1, 2]]), "Cannot make a tensor"),
        (lambda: ix.parameter([1.0], 3), "must be a string"),
        (lambda: op.add(ix.constant([1]), 0.5), "cannot be held in int64"),
        (lambda: op.add(ix.constant([1]), ix.constant([1.0])), r"Add\(int64\[1\], float32\[1\]\)"),
        (lambda: op.softmax([1.0], axis="last"), "axis must be int"),
        (lambda: ix.build([ix.constant(1)]), "mapping"),
        (lambda: ix.build({"y": 1}, opset=17), "from 18"),
        (lambda: ix.build({"y": 1}, metadata={"n": 1}), "must be strings"),
        (lambda: ix.build({"x": -ix.input("x", "float32", [])}), "named 'x'"),
        (lambda: ix.build({"y": ix.parameter(1.0, "w") + ix.parameter(2.0, "w")}), "named 'w'"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(ix.BuildError, match=message):
        mistake()


def test_a_mismatch_raises_at_the_calling_line_with_the_shapes():
    x = ix.input("x", "float32", ["batch", None, 8])
    with pytest.raises(ix.BuildError, match=r"float32\[batch,\?,8\], float32\[7,2\]") as caught:
        x @ np.ones((7, 2))
    assert traceback.extract_tb(caught.tb)[0].line == "x @ np.ones((7, 2))"


def test_unknown_sizes_are_not_confused_with_each_other():
    a, b = (ix.input(name, "float32", [None, None]) for name in "ab")
    for x, y in ((a, b), (b, a)):
        assert (x @ y).type.shape == (x.type.shape[0], y.type.shape[1])
    assert (a + a).type.shape == a.type.shape != (a + b).type.shape


def test_name_scopes_nest_and_make_names_unique():
    y = ix.input("x", "float32", [])
    for name in ("first", "second"):
        with ix.name_scope("stack"), ix.name_scope(name):
            y = (y * ix.parameter(2.0, "w")).tanh().tanh()
    graph = ix.build({"y": y.tanh()}).graph
    assert list(graph.initializers) == ["stack/first/w", "stack/second/w"]
    assert names(graph)[-4:] == [*(f"stack/second/{n}" for n in ("mul", "tanh", "tanh_1")), "tanh"]


def test_a_value_cannot_leave_its_body():
    leaked = []
    ix.cond(True, lambda: leaked.append(op.neg(1.0)) or 1.0, lambda: 2.0)
    for use in (lambda: leaked[0] + 1, lambda: ix.build({"y": leaked[0]})):
        with pytest.raises(ix.BuildError, match="inside a branch or loop body"):
            use()


def test_an_error_inside_a_body_leaves_the_builder_usable():
    x = ix.constant([1.0, 2.0])
    with pytest.raises(ix.BuildError), ix.name_scope("broken"):
        ix.cond(True, lambda: x.add([1, 2, 3]), lambda: x)
    assert names(ix.build({"y": -x}).graph)[-1] == "neg"


@pytest.mark.parametrize("feeds", [-1, "x", [None], {0: 1.0}])
def test_evaluate_needs_its_feeds_by_name(feeds):
    with pytest.raises(ix.InputError, match="`feeds` must be a dict by name"):
        ex.evaluate(ix.input("x", "float32", []), feeds)


def test_values_are_keys_by_identity():
    a, b = ix.constant(1), ix.constant(1)
    assert {a: "a", b: "b"}[b] == "b"
    assert a not in (None,)
    assert repr(ix.input("x", "float32", ["n", None])) == "<Value float32[n,?] from input 'x'>"


def test_the_same_program_gives_the_same_bytes():
    namespace = {}
    exec(PROGRAM, namespace)
    script = f"{PROGRAM}\nprint(program().hex())"
    hashing = os.environ | {"PYTHONHASHSEED": "1"}
    elsewhere = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, check=True, env=hashing
    )
    here = [namespace["program"]() for _ in range(2)]
    assert here[0] == here[1] == bytes.fromhex(elsewhere.stdout.decode())


def test_a_chain_of_100000_nodes_needs_no_recursion():
    x = y = ix.input("x", "float32", ["n"])
    for _ in range(100_000):
        y = op.neg(y)
    assert not y.requires_grad
    assert len(ix.build({"y": y + x}).graph) == 100_001
    del y
    gc.collect()


@pytest.mark.peers
@pytest.mark.parametrize("dtype", ["bfloat16", "float64", "int32", "bool"])
def test_a_pytorch_tensor_keeps_its_type(dtype):
    import torch

    tensor = torch.tensor([0, 1.5], requires_grad=True).to(getattr(torch, dtype))
    result = ex.evaluate(ix.parameter(tensor))
    assert (result.dtype.name, result.tolist()) == (dtype, tensor.tolist())


def test_a_term_cannot_be_written_to():
    term = ix.input("x", "float32", [2]).term
    with pytest.raises(FrozenInstanceError):
        term.name = "y"


def test_knowing_more_about_a_value_leaves_it_as_it_was_and_costs_no_node():
    doubled = ix.input("x", "float32", [None]) * 2
    sized = assume(doubled, doubled.type.with_shape([3]))
    graph = ix.build({"y": sized}).graph
    assert (doubled.shape, graph.outputs[0].shape) == ((None,), [3])
    assert [node.op_type for node in graph] == ["Constant", "Mul"]
