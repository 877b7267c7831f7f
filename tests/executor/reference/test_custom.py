import numpy as np
import pytest

import executor as ex
import interchange as ix
from tests.support.draws import floats
from tests.support.nodes import assert_same, node_model, run_reference

X = np.array([1, -2, 3], np.float32)


def run(op_type, *inputs, opset=1, **attributes):
    return run_reference(
        *node_model(op_type, *inputs, opset=opset, domain="test.own", **attributes)
    )


def test_attributes_arrive_as_plain_values_and_defaults_apply():
    @ex.register_kernel("test.own", "Scale")
    def scale(x, factor=2.0, *, mode="plain"):
        return np.abs(x * factor) if mode == "absolute" else x * factor

    assert_same(run("Scale", X)[0], np.float32([2, -4, 6]))
    assert_same(run("Scale", X, factor=0.5, mode="absolute")[0], np.float32([0.5, 1, 1.5]))


def test_omitted_inputs_and_several_outputs():
    @ex.register_kernel("test.own", "Extremes")
    def extremes(x, unused, shift):
        assert unused is None
        return x.min() + shift, x.max() + shift

    assert run("Extremes", X, None, np.float32(10), outputs=2) == [8, 13]


def test_each_version_serves_until_the_next():
    ex.register_kernel("test.own", "Versioned", since=2)(np.negative)
    ex.register_kernel("test.own", "Versioned", since=4)(np.square)
    assert_same(run("Versioned", X, opset=3)[0], -X)
    assert_same(run("Versioned", X, opset=9)[0], X * X)
    with pytest.raises(ix.Error, match="register_kernel"):
        run("Versioned", X, opset=1)


def test_a_node_that_does_not_fit_is_refused_on_opening():
    ex.register_kernel("test.own", "Plain")(lambda x: x)
    model, _ = node_model("Plain", X, opset=1, domain="test.own", alpha=1.0)
    with pytest.raises(ix.Error, match=r"node \(Plain\).*alpha"):
        ex.Session(model, "reference")


def test_a_kernel_cannot_write_to_a_feed():
    ex.register_kernel("test.own", "InPlace")(lambda x: np.negative(x, out=x))
    feed = X.copy()
    with pytest.raises(ix.Error, match="read-only"):
        run("InPlace", feed)
    assert_same(feed, X)


def test_a_forgotten_return_is_reported():
    ex.register_kernel("test.own", "Forgetful")(lambda x: None)
    with pytest.raises(ix.Error, match="must return NumPy arrays, not NoneType"):
        run("Forgetful", X)


@pytest.mark.parametrize("domain", ["", "ai.onnx", "ai.onnx.ml"])
def test_standard_operators_cannot_be_replaced(domain):
    with pytest.raises(ix.Error, match="domain of your own"):
        ex.register_kernel(domain, "Relu")


def test_float64_mode_does_not_take_an_attribute_for_an_element_type():
    ex.register_kernel("test.rounding", "Round")(lambda x, *, precision: x.round(precision))
    model, feeds = node_model("Round", floats(1.26), domain="test.rounding", opset=1, precision=1)
    assert_same(run_reference(model, feeds, precision="float64")[0], np.array([1.3]))
