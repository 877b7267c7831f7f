"""What holds of every message, whichever names and paths it quotes."""

import pickle

import pytest

import executor as ex
import interchange as ix
from tests.support.sample_models import parse

NAME, SHOWN = "né\nError: \x1b[2J\r\u202e", r"né\nError: \x1b[2J\r\u202e"


def named(nodes):
    """A model in which each node, and the size of the input, has the awkward name."""
    model = parse(f"g (float[n] x) => (float[m] y) {{ {nodes} }}")
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = NAME
    for node in model.graph.node:
        node.name = NAME
    return model


def test_the_name_of_a_dimension_is_escaped_where_it_is_described_and_kept_in_the_model():
    x = ix.input("x", "float32", [NAME])
    (port,) = ex.Session(ix.build({"y": -x}), "reference").inputs
    assert repr(x) == f"<Value float32[{SHOWN}] from input 'x'>"
    assert port.describe() == f"float32[{SHOWN}]"
    assert x.shape == port.shape == (NAME,)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: ix.input("x", "float32", [NAME]).sum(1),
        lambda: ix.load(NAME),
        lambda: ix.to_proto(named("y = Add(x)")),
        lambda: ix.to_proto(named("y = Add(x, y)")),
        lambda: ix.as_function(named("y = Not(x)"))([1.0]),
        lambda: ex.Session(named("y = Neg(x)"), "reference").run({"x": [[1.0]]}),
        lambda: ex.Session(named("y = Squeeze(x, x)"), "reference").run({"x": [5.0]}),
    ],
)
def test_a_name_cannot_break_a_message_or_act_on_the_terminal(mistake):
    with pytest.raises(ix.Error) as caught:
        mistake()
    assert SHOWN in str(caught.value)
    assert str(caught.value).isprintable()


def test_a_message_keeps_its_own_lines():
    with pytest.raises(ix.GradientError) as caught:
        ix.grad(named("y = local.Unknown(x)"), wrt="x")
    _, node, _ = str(caught.value).splitlines()
    assert SHOWN in node


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: ix.build({"y": ix.op.gelu([1.0])}),
        lambda: ix.grad(named("y = local.Unknown(x)"), wrt="x"),
    ],
)
def test_an_error_can_be_sent_to_another_process(mistake):
    with pytest.raises(ix.Error) as caught:
        mistake()
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), str(copy)) == (caught.type, str(caught.value))
