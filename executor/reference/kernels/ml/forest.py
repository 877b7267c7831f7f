"""Decision trees as flat arrays, walked for all samples and trees at once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from interchange.tensors import Array

# In the order of TreeEnsemble's codes.
MODES = (
    "BRANCH_LEQ",
    "BRANCH_LT",
    "BRANCH_GTE",
    "BRANCH_GT",
    "BRANCH_EQ",
    "BRANCH_NEQ",
    "BRANCH_MEMBER",
)
MEMBER = MODES.index("BRANCH_MEMBER")
# For each mode, whether it holds for a feature below, at and above the threshold.
_HOLDS = np.array([[1, 1, 0], [1, 0, 0], [0, 1, 1], [0, 0, 1], [0, 1, 0], [1, 0, 1], [0, 1, 0]])
_WALKS_AT_ONCE = 1 << 16


class Branches:
    """The inner nodes of a forest. A child or root of `~k` is leaf number k."""

    def __init__(
        self,
        roots: Array,
        features: Array,
        thresholds: Array,
        modes: Array,
        children: tuple[Array, Array],
        missing_is_true: Array,
        member_sets: Sequence[Array] = (),
    ) -> None:
        if_true, if_false = children
        if len({*map(len, (features, thresholds, modes, *children, missing_is_true))}) != 1:
            raise ValueError("the nodes_* attributes differ in length")
        if features.min(initial=0) < 0:
            raise ValueError("a feature index is negative")
        self.roots = roots
        self.features = features
        self.thresholds = thresholds.astype(np.float64)
        holds = np.column_stack([missing_is_true, _HOLDS[modes]])
        # Four entries a node: where a missing, lower, equal and higher feature leads.
        self.next = np.where(holds, if_true[:, None], if_false[:, None]).ravel()
        self._tests_membership = modes == MEMBER
        nodes = np.flatnonzero(self._tests_membership)
        if len(nodes) != len(member_sets):
            raise ValueError(f"{len(nodes)} nodes test membership of {len(member_sets)} sets")
        firsts = [values[0] if len(values) else np.nan for values in member_sets]
        self.thresholds[nodes] = firsts  # What passes a test of membership.
        pairs = [_pairs(node, values) for node, values in zip(nodes, member_sets, strict=True)]
        self._members = np.concatenate(pairs) if pairs else None

    def leaves(self, rows: Array) -> Array:
        """The leaf that each row reaches in each tree."""
        if self.features.max(initial=-1) >= rows.shape[1]:
            raise ValueError(f"the trees need {self.features.max() + 1} features")
        reached = np.tile(self.roots, len(rows))
        walking = np.flatnonzero(reached >= 0)
        for _ in range(len(self.features) + 1):
            if not len(walking):
                return ~reached.reshape(len(rows), len(self.roots))
            nodes = reached[walking]
            values = rows[walking // len(self.roots), self.features[nodes]]
            reached[walking] = nodes = self.next[4 * nodes + self._outcomes(nodes, values)]
            walking = walking[nodes >= 0]
        raise ValueError("the nodes form a cycle")

    def _outcomes(self, nodes: Array, values: Array) -> Array:
        thresholds = self.thresholds[nodes]
        outcomes: Array = 1 + (values >= thresholds) + (values > thresholds)
        if self._members is not None:
            is_member = np.isin(_pairs(nodes, values), self._members)
            outcomes = np.where(self._tests_membership[nodes], 1 + is_member, outcomes)
        outcomes[np.isnan(values)] = 0
        return outcomes


def _pairs(nodes: Array | np.intp, values: Array) -> Array:
    """Pairs as complex numbers, which NumPy can look up."""
    pairs = np.empty(len(values), np.complex128)
    pairs.real, pairs.imag = nodes, values
    return pairs


class Votes:
    """What the leaves add to the targets. A leaf may have any number of votes."""

    def __init__(self, leaves: Array, targets: Array, weights: Array, leaf_count: int) -> None:
        if not len(leaves) == len(targets) == len(weights):
            raise ValueError("the attributes of the leaves differ in length")
        order = np.argsort(leaves, kind="stable")
        self.targets = targets[order]
        self.weights = weights[order].astype(np.float64)
        self._counts = np.bincount(leaves, minlength=leaf_count)
        self._starts = np.cumsum(self._counts) - self._counts

    def cast_by(self, leaves: Array) -> tuple[Array, Array, Array]:
        """The row, target and weight of every vote of a matrix of leaves."""
        counts = self._counts[leaves]
        ends = np.cumsum(counts)
        votes = np.repeat(self._starts[leaves].ravel() - (ends - counts.ravel()), counts.ravel())
        votes += np.arange(len(votes))
        rows = np.repeat(np.arange(len(leaves)), counts.sum(1))
        return rows, self.targets[votes], self.weights[votes]


@dataclass(frozen=True)
class Forest:
    branches: Branches
    votes: Votes
    target_count: int
    aggregate: str = "SUM"

    def __post_init__(self) -> None:
        if self.aggregate not in ("AVERAGE", "SUM", "MIN", "MAX"):
            raise ValueError(f"unknown aggregate_function {self.aggregate!r}")
        if ((self.votes.targets < 0) | (self.votes.targets >= self.target_count)).any():
            raise ValueError(f"a leaf votes for none of the {self.target_count} targets")

    def scores(self, rows: Array) -> Array:
        """Each row's aggregated votes, in float64. A target without votes scores 0."""
        scores = np.empty((len(rows), self.target_count))
        step = max(1, _WALKS_AT_ONCE // max(1, len(self.branches.roots)))
        for start in range(0, len(rows), step):
            scores[start : start + step] = self._aggregated(rows[start : start + step])
        return scores / len(self.branches.roots) if self.aggregate == "AVERAGE" else scores

    def _aggregated(self, rows: Array) -> Array:
        voters, targets, weights = self.votes.cast_by(self.branches.leaves(rows))
        cells, size = voters * self.target_count + targets, len(rows) * self.target_count
        if self.aggregate in ("SUM", "AVERAGE"):
            return np.bincount(cells, weights, size).reshape(len(rows), -1)
        extremes = np.full(size, np.nan)
        (np.fmin if self.aggregate == "MIN" else np.fmax).at(extremes, cells, weights)
        return np.where(np.isnan(extremes), 0, extremes).reshape(len(rows), -1)
