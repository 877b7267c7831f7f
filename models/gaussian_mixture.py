"""A Gaussian mixture, fitted by expectation-maximisation inside one ONNX model.

The numbers of points, features and components are all free. `python models/gaussian_mixture.py`
writes a model for each kind of covariance to the current folder, and fits some clusters.
"""

import math

import numpy as np

import executor as ex
import interchange as ix
from interchange.tensors import Array

RIDGE = 1e-6  # Keeps a component that has collapsed onto one point finite.
Mixture = tuple[ix.Value, ix.Value, ix.Value]
"""Weights [k], means [k, d], and variances [k, d] or covariances [k, d, d]."""


def joint_log_density(x: ix.Value, mixture: Mixture) -> ix.Value:
    """log p(point, component), as [k, n]."""
    weights, means, covariances = mixture
    offsets = x - means[:, None]
    if covariances.ndim == 2:
        squares = (offsets.square() / covariances[:, None]).sum(2)
        log_determinants = covariances.log().sum(1)
    else:
        factors = ix.cholesky(covariances)
        squares = ix.solve_triangular(factors, offsets.mT, upper=False).square().sum(1)
        log_determinants = 2 * ix.einsum("kii->ki", factors).log().sum(1)
    normalizers = log_determinants + ix.constant(math.log(2 * math.pi), x.dtype) * x.size(1)
    return (weights.log() - 0.5 * normalizers)[:, None] - 0.5 * squares


def log_likelihood(x: ix.Value, mixture: Mixture) -> ix.Value:
    """The mean log-density of the points."""
    return joint_log_density(x, mixture).logsumexp(0).mean()


def maximize(x: ix.Value, responsibilities: ix.Value, *, full: bool) -> Mixture:
    """The likeliest mixture, given each component's share [k, n] of each point."""
    counts = responsibilities.sum(1, keepdim=True).clamp(min=1e-12)
    shares = responsibilities / counts
    means = shares @ x
    offsets = x - means[:, None]
    weighted = offsets * shares[..., None]
    if full:
        covariances = weighted.mT @ offsets + RIDGE * ix.eye(x.size(1), dtype=x.dtype)
    else:
        covariances = (weighted * offsets).sum(1) + RIDGE
    return counts.squeeze(1) / x.size(0), means, covariances


def fit(*, full: bool, tolerance: float = 1e-6, dtype: str = "float64") -> dict[str, ix.Value]:
    """EM from the clusters around some centres, until the log-likelihood settles."""
    x = ix.input("x", dtype, ["points", "features"])
    centres = ix.input("centres", dtype, ["components", "features"])

    def improve(
        mixture: Mixture, score: ix.Value, _: ix.Value
    ) -> tuple[Mixture, ix.Value, ix.Value]:
        better = maximize(x, joint_log_density(x, mixture).softmax(0), full=full)
        higher = log_likelihood(x, better)
        return better, higher, higher - score

    nearest = (x - centres[:, None]).square().sum(2).argmin(0)
    start = maximize(x, ix.one_hot(nearest, centres.size(0)).T.to(dtype), full=full)
    state = start, log_likelihood(x, start), ix.constant(math.inf, dtype)
    (weights, means, covariances), score, _ = ix.while_loop(
        lambda mixture, score, gain: gain.abs() > tolerance, improve, state, max_iterations=2000
    )
    return {"weights": weights, "means": means, "covariances": covariances, "log_likelihood": score}


def make_points(rng: np.random.Generator, count: int = 300) -> dict[str, Array]:
    """Three slanted clusters in the plane, and rough guesses of their centres."""
    centres = np.array([[0.0, 0.0], [5.0, 1.0], [1.0, 6.0]])
    clusters = [c + rng.normal(size=(count, 2)) @ (np.eye(2) + rng.random((2, 2))) for c in centres]
    return {"x": np.concatenate(clusters), "centres": centres + rng.normal(size=centres.shape)}


if __name__ == "__main__":
    for kind in ("diagonal", "full"):
        ix.save(ix.build(fit(full=kind == "full")), f"mixture_{kind}.onnx")
        results = ex.Session(f"mixture_{kind}.onnx").run(make_points(np.random.default_rng(0)))
        print(f"{kind}: log-likelihood {results['log_likelihood']:.4f}, means\n{results['means']}")
