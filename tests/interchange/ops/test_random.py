"""Seeded draws against SciPy's distributions, on both executors."""

import numpy as np
import pytest
from scipy import stats

import executor as ex
import interchange as ix
from tests.support.expressions import on_both, placeholders

COUNT = 5000
UNLIKELY = 1e-4


@pytest.mark.parametrize(
    ("draw", "distribution"),
    [
        (lambda n: ix.rand(n, seed=1), stats.uniform()),
        (lambda n: ix.randn(n, dtype="float64", seed=1), stats.norm()),
        (lambda n: ix.uniform(-1, 3, [n], seed=1), stats.uniform(-1, 4)),
        (lambda n: ix.normal(ix.full([n], 2.0), 0.5, seed=1), stats.norm(2, 0.5)),
        (lambda n: ix.gamma(0.1, size=[n], seed=1), stats.gamma(0.1)),
        (lambda n: ix.gamma(1, 4, [n], seed=2), stats.gamma(1, scale=0.25)),
        (lambda n: ix.gamma(300.0, size=n, seed=3), stats.gamma(300)),
        (lambda n: ix.dirichlet([0.5, 2, 3], [n], seed=1)[:, 1], stats.beta(2, 3.5)),
    ],
)
def test_continuous_draws_follow_their_distribution(draw, distribution):
    (count,), feeds = placeholders([np.int64(COUNT)])
    for (sample,) in on_both([draw(count)], feeds):
        assert sample.shape == (COUNT,)
        assert stats.kstest(sample, distribution.cdf).pvalue > UNLIKELY


def test_multinomial_draws_in_proportion():
    weights = np.float32([1, 0, 2, 5])
    (rows,), feeds = placeholders([np.tile(weights, (COUNT, 1))])
    draws = [rows[0].multinomial(COUNT, replacement=True, seed=1), rows.multinomial(3, seed=1)]
    for repeated, distinct in on_both(draws, feeds):
        np.testing.assert_array_equal(np.sort(distinct), np.tile([0, 2, 3], (COUNT, 1)))
        for sample in (repeated, distinct[:, 0]):
            counts = np.bincount(sample, minlength=4)
            assert counts[1] == 0
            assert stats.chisquare(counts[[0, 2, 3]], np.array([1, 2, 5]) * COUNT / 8)[1] > UNLIKELY


def test_tiny_concentrations_still_sum_to_one():
    for (sample,) in on_both([ix.dirichlet([1e-4] * 3, [200], seed=1)]):
        np.testing.assert_allclose(sample.sum(1), 1, 1e-6)


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_a_seed_repeats_and_its_absence_does_not(backend):
    def draw():
        return [ix.rand(5, seed=1), ix.rand(5, seed=2), ix.rand(5), ix.rand(5)]

    first, second = (ex.evaluate(draw(), backend=backend) for _ in range(2))
    np.testing.assert_array_equal(first[:2], second[:2])
    assert len({sample.tobytes() for sample in first}) == 4


def test_a_normal_draw_is_differentiated_along_its_path():
    mean, std = ix.parameter([1.0, 2.0]), ix.parameter([3.0, 4.0])
    x = ix.normal(mean, std, seed=1)
    x.sum().backward()
    for sample, by_mean, by_std in on_both([x, mean.grad, std.grad]):
        np.testing.assert_allclose([by_mean, by_std], [[1, 1], (sample - [1, 2]) / [3, 4]], 1e-5)


def test_a_gamma_draw_keeps_its_quantile_as_the_concentration_moves():
    shapes = np.repeat([0.05, 0.9, 4, 700], 20)
    (a,), feeds = placeholders([shapes])
    x = ix.gamma(a, seed=1)
    model = ix.grad(ix.build({"x": x, "total": x.sum()}), of="total", wrt="x0")
    for backend in ("reference", "cpu"):
        sample, _, slope = ex.Session(model, backend).run(feeds).values()
        quantile, step = stats.gamma.cdf(sample, shapes), shapes * 1e-6
        moved = [stats.gamma.ppf(quantile, shapes + each) for each in (step, -step)]
        np.testing.assert_allclose(slope, (moved[0] - moved[1]) / (2 * step), 1e-6)
