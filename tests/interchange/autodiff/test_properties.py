"""Laws that derivatives obey on seeded random graphs. ONNXLOOM_TEST_SEEDS sets how many."""

import os

import numpy as np
import pytest

import executor as ex
import interchange as ix
from tests.support.gradients import assert_gradients
from tests.support.random_graphs import random_model

SEEDS = range(int(os.environ.get("ONNXLOOM_TEST_SEEDS", "12")))


def sample(seed):
    """A random model, its feeds, its outputs, and the inputs that those depend on."""
    model, feeds = random_model(seed, shuffle=seed % 2 == 1)
    session = ex.Session(model, "reference", precision="float64")
    outputs = session.run(feeds)

    def matters(name):
        moved = session.run(feeds | {name: feeds[name] * 1.1 + 0.01})
        return any(not np.array_equal(moved[y], outputs[y]) for y in outputs)

    return model, feeds, outputs, [name for name in feeds if matters(name)]


@pytest.mark.parametrize("seed", SEEDS)
def test_gradients_agree_with_finite_differences(seed):
    model, feeds, _, wrt = sample(seed)
    assert_gradients(model, feeds, wrt=wrt)


@pytest.mark.parametrize("seed", SEEDS)
def test_jvp_and_grad_are_transposes(seed):
    model, feeds, outputs, wrt = sample(seed)
    rng = np.random.default_rng(seed)
    v = {name: rng.normal(size=feeds[name].shape) for name in wrt}
    u = {name: rng.normal(size=y.shape) for name, y in outputs.items()}

    def run(transform, given, suffix):
        session = ex.Session(transform(model, list(u), wrt), "reference", precision="float64")
        return session.run(feeds | {f"{name}_{suffix}": array for name, array in given.items()})

    forward, backward = run(ix.jvp, v, "tangent"), run(ix.grad, u, "grad")
    u_jv = sum(np.vdot(u[name], forward[f"{name}_tangent"]) for name in u)
    uj_v = sum(np.vdot(backward[f"{name}_grad"], v[name]) for name in v)
    assert u_jv == pytest.approx(uj_v, rel=1e-9, abs=1e-12)
