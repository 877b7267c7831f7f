import numpy as np
import pytest
from scipy import special, stats

import executor as ex
from models import gaussian_mixture as example
from tests.support.expressions import assert_computes

FEEDS = example.make_points(np.random.default_rng(0), 60)


def fitted_with_scipy(x, centres, full):
    nearest = np.linalg.norm(x - centres[:, None], axis=2).argmin(0)
    shares, scores = np.eye(len(centres))[:, nearest], [-np.inf]
    while len(scores) < 3 or abs(scores[-1] - scores[-2]) > 1e-6:
        weights = shares.mean(1)
        means = np.array([np.average(x, 0, share) for share in shares])
        covariances = np.array([np.cov(x.T, aweights=share, ddof=0) for share in shares])
        covariances += example.RIDGE * np.eye(x.shape[1])
        covariances = covariances if full else covariances.diagonal(0, 1, 2)
        pairs = zip(means, covariances, strict=True)
        densities = [stats.multivariate_normal(*pair).logpdf(x) for pair in pairs]
        joint = np.log(weights)[:, None] + densities
        shares = special.softmax(joint, 0)
        scores.append(special.logsumexp(joint, 0).mean())
    assert len(scores) > 5
    return weights, means, covariances, scores[-1]


@pytest.mark.parametrize("full", [False, True])
def test_fit_matches_scipy(full):
    outputs = list(example.fit(full=full).values())
    wider = {"x": np.c_[FEEDS["x"], np.sin(FEEDS["x"][:, 0])], "centres": np.eye(2, 3)}
    for feeds in (FEEDS, wider):
        assert_computes(outputs, fitted_with_scipy(**feeds, full=full), feeds, rtol=1e-9, atol=0)


@pytest.mark.peers
@pytest.mark.filterwarnings("ignore:Best performing initialization did not converge")
@pytest.mark.parametrize("kind", ["diag", "full"])
def test_fit_finds_the_optimum_of_scikit_learn(kind):
    from sklearn.mixture import GaussianMixture

    theirs = GaussianMixture(
        3,
        covariance_type=kind,
        means_init=FEEDS["centres"],
        tol=0,
        max_iter=2000,
        random_state=0,
    ).fit(FEEDS["x"])
    outputs = example.fit(full=kind == "full", tolerance=-1)
    means, score = ex.evaluate([outputs["means"], outputs["log_likelihood"]], FEEDS, "cpu")
    np.testing.assert_allclose(means, theirs.means_, atol=1e-8)
    assert score == pytest.approx(theirs.score(FEEDS["x"]), abs=1e-8)
