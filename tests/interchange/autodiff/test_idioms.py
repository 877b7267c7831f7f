"""A GELU that is spelled in nodes is differentiated whole, unless its parts matter."""

import numpy as np
import onnx
import pytest

import executor as ex
import interchange as ix

X = np.linspace(-2, 3, 6, dtype="f")
GATE = "d = Div(x, root)  e = Erf(d)  a = Add(e, one)"
SPELLINGS = [
    f"{GATE}  m = Mul(x, a)  z = Mul(m, half)",
    f"{GATE}  m = Mul(half, x)  z = Mul(a, m)",
    f"{GATE}  m = Div(a, two)  z = Mul(m, x)",
    f"{GATE}  m = Mul(a, x)  z = Div(m, two)",
]
LOOKALIKES = [
    f"{GATE}  m = Mul(x, a)  z = Mul(m, two)",
    f"{GATE}  m = Mul(d, a)  z = Mul(m, half)",
    "d = Mul(x, root)  e = Erf(d)  a = Add(e, one)  m = Mul(x, a)  z = Mul(m, half)",
]


def model(nodes, end="y = Identity(z)", dtype="float"):
    numbers = {"half": 0.5, "one": 1.0, "two": 2.0, "root": 2**0.5}
    constants = " ".join(f"{n} = Constant<value = {dtype} {{{x}}}>()" for n, x in numbers.items())
    return onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 17]> g ({dtype}[6] x) => ({dtype}[6] y)'
        f"{{{constants} {nodes} {end}}}"
    )


@pytest.mark.parametrize("wrt", ["x", ["x", "a"], ["x", "d", "m"], ["x", "root", "one"]], ids=str)
@pytest.mark.parametrize("end", ["y = Identity(z)", "y = Sum(z, d, e, a, m)"])
@pytest.mark.parametrize("nodes", SPELLINGS + LOOKALIKES)
def test_the_gradient_is_that_of_the_nodes(nodes, end, wrt):
    def gradients(dtype):
        session = ex.Session(ix.grad(model(nodes, end, dtype), wrt=wrt), "reference")
        return session.run({"x": X, "y_grad": np.ones(6, "f")})

    right = gradients("double")  # Which is never taken whole.
    for name, found in gradients("float").items():
        np.testing.assert_allclose(found, right[name], rtol=1e-4, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("nodes", SPELLINGS)
def test_the_backward_pass_reads_none_of_the_parts(nodes):
    graph = ix.to_proto(ix.grad(model(nodes), wrt="x")).graph
    backward = [node for node in graph.node if "/grad/" in node.name]
    assert backward
    assert not {name for node in backward for name in node.input} & set("deam")
