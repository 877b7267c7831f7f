import numpy as np
import pytest
from scipy import spatial, special, stats

import executor as ex
import interchange as ix
from models import summary_statistics as example
from tests.support.expressions import assert_computes, on_both
from tests.support.nodes import assert_same


@pytest.fixture(scope="module")
def feeds():
    rng = np.random.default_rng(0)
    shapes = {"x": (6, 4), "logits": (6, 3), "other": (6, 3), "predictions": 6, "targets": 6}
    feeds = {name: rng.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    feeds["logits"][0, 1] = -np.inf
    return feeds | {
        "counts": np.float32([[1, 1, 2], [0, 5, 0], [0, 0, 0]]),
        "labels": np.r_[feeds["logits"][:3].argmax(1), feeds["logits"][3:].argmin(1)],
        "weights": np.float32([1, 0, 2, 3, 0.5, 1]),
        "concentration": np.float32([0.5, 1, 3]),
        "samples": np.array(4000),
    }


@pytest.fixture(scope="module", params=["reference", "cpu"])
def results(request, feeds):
    outputs = example.summary(seed=1)
    both = on_both(list(outputs.values()), feeds)
    return dict(zip(outputs, both[request.param == "cpu"], strict=True))


def test_statistics_match_numpy_and_scipy(feeds, results):
    x, targets, weights = feeds["x"], feeds["targets"], feeds["weights"]
    errors = feeds["predictions"] - targets
    p, q = (special.softmax(feeds[name], 1) for name in ("logits", "other"))
    expected = {
        "gini": [0.625, 0, 0],
        "weighted_gini": [2.5, 0, 0],
        "class_distribution": [[0.25, 0.25, 0.5], [0, 1, 0], [0, 0, 0]],
        "variance": x.var(0, ddof=1),
        "covariance": np.cov(x.T),
        "distances": spatial.distance.cdist(x, x),
        "mean": np.average(targets, weights=weights),
        "accuracy": 3 / 7.5,
        "r_squared": 1 - np.sum(errors**2) / np.sum((targets - targets.mean()) ** 2),
        "kl": stats.entropy(p, q, axis=1),
    }
    assert results.keys() == {*expected, "draws"}
    for name, value in expected.items():
        assert_same(results[name], np.asarray(value, np.float32))


def test_draws_follow_the_dirichlet_multinomial(feeds, results):
    draws, concentration = results["draws"], feeds["concentration"].astype(np.float64)
    assert draws.shape == (4000, 3)
    assert (draws.sum(1) == 10).all()
    for counts, own in zip(draws.T, concentration, strict=True):
        chances = stats.betabinom(10, own, concentration.sum() - own).pmf(range(11))
        assert stats.chisquare(np.bincount(counts, minlength=11), chances * 4000).pvalue > 1e-4


def test_zero_weights_give_zero_in_value_and_gradient():
    values, weights = ix.parameter([1.0, np.nan]), ix.parameter([0.0, 0.0])
    mean = example.safe_mean(values, weights)
    mean.backward()
    zeros = np.zeros(2, np.float32)
    assert_computes([mean, values.grad, weights.grad], [zeros[0], zeros, zeros])


def test_distances_have_a_gradient_despite_their_zeros():
    x = ix.parameter([[0.0, 0.0], [3.0, 4.0]])
    example.pairwise_distances(x).sum().backward()
    assert_same(ex.evaluate(x.grad), np.float32([[-1.2, -1.6], [1.2, 1.6]]))
