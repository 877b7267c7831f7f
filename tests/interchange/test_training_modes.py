"""Dropout and batch statistics are on in training, and off in what it returns."""

import numpy as np
import pytest

import executor as ex
import interchange as ix
from interchange import op
from interchange.transforms.weights import read_weights
from tests.support.nodes import run_onnxruntime

DATA = (np.random.default_rng(0).normal(size=(16, 3, 5)) * 3 + 2).astype("float32")
DROPOUTS = [
    *(ix.dropout, ix.dropout1d, ix.dropout2d, ix.dropout3d),
    *(ix.alpha_dropout, ix.feature_alpha_dropout),
]


def signal():
    return ix.input("x", "float32", ["batch", 3, 5])


def statistics():
    return [
        ix.parameter(np.full(3, start, "float32"), name, requires_grad=False)
        for name, start in (("mean", 0), ("var", 1))
    ]


def trained(y, backend="cpu", **options):
    model = ix.build({"y": y * ix.parameter([1.0], "gain")})
    data = {"x": DATA, "target": DATA}
    return ex.train(model, data, "mse", lr=1e-9, backend=backend, **options)


@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.parametrize("dropout", [*DROPOUTS, lambda x, p, _: op.dropout(x, p, True)])
def test_dropout_is_on_in_training_and_off_after(dropout, backend):
    result = trained(dropout(signal().clamp(-99, 99), 0.5, True), backend)
    assert result.losses[0] > 1
    assert "Dropout" not in {node.op_type for node in result.model.graph}
    np.testing.assert_array_equal(ex.Session(result.model, backend).run({"x": DATA})["y"], DATA)


@pytest.mark.parametrize("dropout", DROPOUTS)
def test_dropout_keeps_the_mean_on_plain_onnxruntime(dropout):
    x = ix.input("x", "float32", [200, 200, 2])
    feeds = {"x": np.random.default_rng(0).normal(size=x.shape).astype("float32")}
    (y,) = run_onnxruntime(ix.to_proto(ix.build({"y": dropout(-x, 0.3, True)})), feeds)
    values, counts = np.unique(y, return_counts=True)
    is_dropped = y == values[counts.argmax()]
    # Each bound is more than six standard deviations.
    assert is_dropped.mean() == pytest.approx(0.3, abs=0.02)
    assert y.mean() == pytest.approx(0, abs=0.04)
    is_alpha = "alpha" in dropout.__name__
    assert y.var() == pytest.approx(1 if is_alpha else 1 / 0.7, abs=0.08)
    by_element = dropout in (ix.dropout, ix.alpha_dropout)
    assert (is_dropped[..., 0] != is_dropped[..., 1]).any() == by_element


def test_eval_mode_keeps_outputs_and_leaves_a_switch_to_its_input():
    x, switch = signal(), ix.input("switch", "bool", [])
    y, mask = op.dropout(x, 0.5, True, outputs=2)
    outputs = {"y": y, "mask": mask, "z": ix.dropout(x, 1.0), "slope": ix.rrelu(x, training=True)}
    model = ix.eval_mode(ix.build({**outputs, "switched": op.dropout(x, 0.5, switch)}))
    found = ex.Session(model).run({"x": DATA, "switch": True})
    assert found["mask"].all()
    assert (found["switched"] == 0).any()
    np.testing.assert_array_equal([found["y"], found["z"]], [DATA, DATA])
    np.testing.assert_allclose(found["slope"], np.maximum(DATA, DATA * 11 / 48), rtol=1e-6)


def as_other_exporters_write_it(x, mean, var):
    ones, zeros = np.ones(3, "float32"), np.zeros(3, "float32")
    return op.batch_normalization(x, ones, zeros, mean, var, training_mode=1, outputs=3)[0]


@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.parametrize(
    ("normalize", "variance"),
    [
        (lambda *given: ix.batch_norm(*given, training=True), DATA.var((0, 2), ddof=1)),
        (as_other_exporters_write_it, DATA.var((0, 2), ddof=1)),
        (ix.instance_norm, DATA.var(2, ddof=1).mean(0)),
    ],
)
def test_running_statistics_move_in_training_and_are_used_after(normalize, variance, backend):
    result = trained(normalize(signal(), *statistics()), backend, epochs=3)
    mean, var = DATA.mean((0, 2)) * (1 - 0.9**3), variance * (1 - 0.9**3) + 0.9**3
    stored = read_weights(result.model, ["mean", "var"])
    np.testing.assert_allclose([stored["mean"], stored["var"]], [mean, var], rtol=1e-5)
    y = ex.Session(result.model, backend).run({"x": DATA[:1]})["y"]
    np.testing.assert_allclose(y, (DATA[:1] - mean[:, None]) / var[:, None] ** 0.5, atol=1e-4)


def test_a_layer_that_is_called_twice_moves_its_statistics_twice():
    x, shared = signal(), statistics()
    y = sum(ix.batch_norm(v, *shared, training=True) for v in (x, x + 1))
    mean = DATA.mean((0, 2))
    found = read_weights(trained(y).model, ["mean"])["mean"]
    np.testing.assert_allclose(found, 0.09 * mean + 0.1 * (mean + 1), rtol=1e-5)


def test_a_model_in_evaluation_mode_keeps_its_statistics():
    result = trained(ix.batch_norm(signal(), *statistics()))
    assert read_weights(result.model, ["var"])["var"].tolist() == [1, 1, 1]


def test_statistics_that_cannot_be_updated_are_refused():
    x = signal()
    with pytest.raises(ix.ModelError, match="no running statistics of its own"):
        trained(ix.batch_norm(x, ix.zeros(3), ix.ones(3), training=True))
    inner = ix.cond(x.sum() > 0, lambda: ix.batch_norm(x, *statistics(), training=True), lambda: x)
    with pytest.raises(ix.ModelError, match="inside a branch"):
        trained(inner)


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_dropout_in_a_loop_gives_the_gradient_its_own_mask(backend):
    x = ix.input("x", "float32", [20, 10])
    _, y = ix.scan(lambda _, row: (None, ix.dropout(row * 3, 0.5)), None, x)
    values, slopes = ex.evaluate([y, ix.gradients(y.sum(), x)], {x: np.ones((20, 10))}, backend)
    assert set(values.flat) == {0, 6}
    np.testing.assert_array_equal(slopes, values)
