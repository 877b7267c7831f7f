"""Statistics for trees, metrics and count data, as ONNX.

`python models/summary_statistics.py` writes a model with all of them to the current folder.
"""

import interchange as ix


def safe_divide(total: ix.Value, weight: ix.Value) -> ix.Value:
    """The quotient, or 0 where the weight is 0."""
    return ix.where(weight == 0, 0, total / weight)


def safe_mean(values: ix.Value, weights: ix.Value) -> ix.Value:
    """The weighted mean, or 0 without any weight. A value of weight 0 may be anything, even NaN."""
    return safe_divide(ix.where(weights == 0, 0, values * weights).sum(), weights.sum())


def class_distribution(counts: ix.Value) -> ix.Value:
    """The share of each class, along the last dimension."""
    return safe_divide(counts, counts.sum(-1, keepdim=True))


def gini(counts: ix.Value) -> ix.Value:
    """The chance that two draws from each row of counts differ in class."""
    shares = class_distribution(counts)
    return (shares * (1 - shares)).sum(-1)


def weighted_gini(counts: ix.Value) -> ix.Value:
    """The impurity times the row's total, so that the children of a split can be added."""
    return gini(counts) * counts.sum(-1)


def covariance(x: ix.Value) -> ix.Value:
    """The sample covariance of the columns."""
    centred = x - x.mean(0)
    return centred.T @ centred / (x.size(0) - 1)


def pairwise_distances(x: ix.Value) -> ix.Value:
    """The Euclidean distance between every two rows."""
    return (x[:, None] - x).norm(dim=-1)


def weighted_accuracy(logits: ix.Value, labels: ix.Value, weights: ix.Value) -> ix.Value:
    return safe_mean(logits.argmax(-1) == labels, weights)


def r_squared(predictions: ix.Value, targets: ix.Value) -> ix.Value:
    """The share of the targets' variance that the predictions explain."""
    return 1 - ix.squared_difference(predictions, targets).mean() / targets.var(correction=0)


def categorical_kl(logits: ix.Value, other_logits: ix.Value) -> ix.Value:
    """The Kullback-Leibler divergence of each row. A class that cannot occur adds nothing."""
    p = logits.softmax(-1)
    gaps = logits.log_softmax(-1) - other_logits.log_softmax(-1)
    return (p * ix.where(p > 0, gaps, 0)).sum(-1)


def dirichlet_multinomial(
    concentration: ix.Value, trials: int, samples: int | ix.Value, seed: int | None = None
) -> ix.Value:
    """Counts [samples, classes], each row from `trials` draws with its own random probabilities."""
    probabilities = ix.dirichlet(concentration, [samples], seed=seed)
    draws = ix.multinomial(probabilities, trials, replacement=True, seed=seed)
    return ix.one_hot(draws, concentration.size(-1)).sum(1)


def summary(seed: int | None = None) -> dict[str, ix.Value]:
    x = ix.input("x", "float32", ["rows", "features"])
    counts = ix.input("counts", "float32", ["nodes", "classes"])
    logits, other = (ix.input(name, "float32", ["rows", "classes"]) for name in ("logits", "other"))
    labels = ix.input("labels", "int64", ["rows"])
    weights, predictions, targets = (
        ix.input(name, "float32", ["rows"]) for name in ("weights", "predictions", "targets")
    )
    concentration = ix.input("concentration", "float32", ["classes"])
    return {
        "gini": gini(counts),
        "weighted_gini": weighted_gini(counts),
        "class_distribution": class_distribution(counts),
        "variance": x.var(0),
        "covariance": covariance(x),
        "distances": pairwise_distances(x),
        "mean": safe_mean(targets, weights),
        "accuracy": weighted_accuracy(logits, labels, weights),
        "r_squared": r_squared(predictions, targets),
        "kl": categorical_kl(logits, other),
        "draws": dirichlet_multinomial(concentration, 10, ix.input("samples", "int64", []), seed),
    }


if __name__ == "__main__":
    ix.save(ix.build(summary()), "summary_statistics.onnx")
