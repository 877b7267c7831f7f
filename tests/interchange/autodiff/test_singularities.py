"""Norms, distances, deviations and angles, spelt in several nodes, at their singular points."""

import io

import numpy as np
import onnx
import pytest

import executor as ex
import interchange as ix
from interchange import op
from tests.support.gradient_cases import normal
from tests.support.gradients import assert_gradients, slopes


def deviation(x):
    centered = x - op.reduce_mean(x)
    count = op.cast(op.size(x), to="float32")
    return op.sqrt(op.reduce_mean(centered * centered) * count / (count - 1))


def distance_by_products(x):
    return op.sqrt(op.max(op.matmul(x, x) - op.matmul(x, np.float32([2, 4])) + 5, 0))


@pytest.mark.parametrize(
    ("function", "point", "expected"),
    [
        (lambda x: op.pow(op.reduce_sum(op.pow(x, 2.0)), 0.49999976), [0, 0], [0, 0]),
        (lambda x: op.pow(op.reduce_sum(op.pow(op.abs(x), 3.0)), 1 / 3), [0, 0], [0, 0]),
        (lambda x: op.pow(op.reduce_sum(op.pow(op.abs(x), 0.5)), 2.0), [0, 4], [0, 1]),
        (lambda x: op.sqrt(op.reduce_sum(op.transpose(x * x) * 2) / 2), [0, 0], [0, 0]),
        (deviation, [3, 3, 3], [0, 0, 0]),
        (distance_by_products, [1, 2], [0, 0]),
        # These are true poles.
        (lambda x: op.pow(x, 0.5), [0, 4], [np.inf, 0.25]),
        (lambda x: op.sqrt(op.pow(x, 0.5)), [0], [np.inf]),
        (lambda x: op.sqrt(x * 2), [0], [np.inf]),
        (lambda x: op.sqrt(x * x * -1 + 1), [1], [-np.inf]),
        (lambda x: op.sqrt(op.pow(x, 3.0) + 1), [-1], [np.inf]),
    ],
)
def test_a_root_at_zero(function, point, expected):
    np.testing.assert_allclose(slopes(function, point), expected, rtol=1e-6)


def test_an_angle_has_slopes_on_the_axes():
    rise, run = [2, 0, 0, 3e30], [0, -4, 0, 4e30]
    of_rise, of_run = slopes(lambda a, b: op.atan(a / b), rise, run)
    np.testing.assert_allclose(of_rise, [0, -0.25, 0, 1.6e-31], rtol=1e-6)
    np.testing.assert_allclose(of_run, [-0.5, 0, 0, -1.2e-31], rtol=1e-6)


def test_an_angle_broadcasts_and_shares_its_quotient():
    quotient = ix.input("a", "float32", [None, 3]) / ix.input("b", "float32", [None])
    model = ix.build({"y": op.atan(quotient) * quotient})
    assert_gradients(model, {"a": normal(2, 3), "b": normal(3)}, order=2)


def test_the_quotient_of_an_angle_can_be_differentiated_by():
    def by_quotient(x):
        quotient = x / 2
        return ix.gradients(op.reduce_sum(op.atan(quotient), keepdims=0), quotient)

    np.testing.assert_allclose(slopes(by_quotient, [2]), [-0.25])


ROWS = [[0, 0, 0, 0], [1.5, 1.5, 1.5, 1.5], [0, 2, 0, -1], [1, -2, 3, 0.5], [-1, 0, 0, 0]]
BY_PRODUCTS = "use_mm_for_euclid_dist"
FUNCTIONS = {
    "vector_norm 3": lambda t, x: t.linalg.vector_norm(x, 3, dim=1),
    "vector_norm 4": lambda t, x: t.linalg.vector_norm(x, 4, dim=1),
    "vector_norm 0.5": lambda t, x: t.linalg.vector_norm(x, 0.5, dim=1),
    "matrix_norm": lambda t, x: t.linalg.matrix_norm(x.reshape(-1, 2, 2)),
    "normalize": lambda t, x: t.nn.functional.normalize(x, 1.5),
    "pairwise_distance": lambda t, x: t.pairwise_distance(x, x[[0, 1, 3, 2, 4]], eps=0),
    "cdist by products": lambda t, x: t.cdist(x, t.tensor(ROWS), compute_mode=BY_PRODUCTS),
    "std": lambda t, x: x.std(1),
    "lp_pool1d": lambda t, x: t.nn.functional.lp_pool1d(x[None], 2, 2),
    "atan2": lambda t, x: t.atan2(x[:, :2], x[:, 2:]),
}
EXPORTS = [
    *((name, dynamo) for name in FUNCTIONS for dynamo in (False, True)),
    *[("cdist", False), ("abs", True), ("angle", True)],
]
FUNCTIONS |= {
    "cdist": lambda t, x: t.cdist(x, x),
    "abs": lambda t, x: t.complex(x[:, :2], x[:, 2:]).abs(),
    "angle": lambda t, x: t.complex(x[:, :2], x[:, 2:]).angle(),
}


@pytest.mark.peers
@pytest.mark.parametrize(("name", "dynamo"), EXPORTS)
def test_an_export_has_the_gradient_of_pytorch(name, dynamo):
    import torch

    class Function(torch.nn.Module):
        def forward(self, x):
            return FUNCTIONS[name](torch, x)

    x, file = torch.tensor(ROWS), io.BytesIO()
    options = {"dynamo": dynamo, "input_names": ["x"], "output_names": ["y"]}
    program = torch.onnx.export(Function().eval(), (x,), None if dynamo else file, **options)
    model = program.model_proto if dynamo else onnx.load_from_string(file.getvalue())
    y = Function()(x.requires_grad_())
    seed = normal(*y.shape)
    y.backward(torch.from_numpy(seed))
    results = ex.Session(ix.grad(model, wrt="x")).run({"x": ROWS, "y_grad": seed})
    np.testing.assert_allclose(results["x_grad"], x.grad, rtol=1e-4, atol=1e-5, equal_nan=False)
