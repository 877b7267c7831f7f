"""The splits and leaves of a tree ensemble: which were reached, and rows that reach the others."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import onnx_ir as ir

from executor.reference.kernels.ml.scores import feature_rows
from executor.reference.kernels.ml.trees import branches_of
from executor.validation.coverage import Tally
from interchange.graph.queries import node_label
from interchange.tensors import Array, DType

_ROWS_AT_ONCE = 256


def beside(limit: Array, dtype: DType) -> Array:
    """How far from a threshold a value has to be, for no rounding to bring it back."""
    if dtype.kind in "iub":
        return np.ones_like(limit)
    share = max(1e-5, 16 * 2.0 ** -{2: 8, 4: 23, 8: 52}.get(dtype.itemsize, 3))
    return np.asarray(share * np.where(limit == 0, 1, np.abs(limit)))


class Trees:
    def __init__(self, node: ir.Node, attributes: Mapping[str, Any]) -> None:
        self._label = node_label(node)
        self._branches = branches = branches_of(attributes)
        self._children = branches.next.reshape(-1, 4)[:, 1:]
        """Where a feature below, on and above each threshold leads. A leaf is negative."""
        self._is_reached = np.zeros(
            ~min(self._children.min(initial=0), branches.roots.min(initial=-1)) + 1, bool
        )

    @property
    def rows_needed(self) -> int:
        return self._children.size

    def walk(self, x: Array) -> None:
        rows = feature_rows(x)
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            self._is_reached[self._branches.leaves(rows[start : start + _ROWS_AT_ONCE])] = True

    def leaves(self) -> Tally:
        return Tally("leaves", f"leaves of {self._label}", self._is_reached[:, None], True)

    def splits(self) -> Tally:
        """A split counts once leaves have been reached by both of its ways."""
        is_entered = np.concatenate([np.zeros(len(self._children), bool), self._is_reached[::-1]])
        while (
            is_entered[: len(self._children)] != (found := is_entered[self._children].any(1))
        ).any():
            is_entered[: len(self._children)] = found
        return Tally("thresholds", f"splits of {self._label}", is_entered[self._children], True)

    @cached_property
    def _parents(self) -> Array:
        parents = np.full(len(self._children), -1)
        nodes, _ = np.nonzero(self._children >= 0)
        parents[self._children[self._children >= 0]] = nodes
        return parents

    def rows(self, tame: Array, start: int, seed: int) -> Array:
        """Each row gets to one split, and has its feature below, on or above the threshold.

        `start` rows have been made before. The other features lie beside thresholds of their own.
        """
        features, limits = self._branches.features, self._branches.thresholds
        steps, rng = beside(limits, tame.dtype), np.random.default_rng([seed, start])
        rows = feature_rows(tame).astype(np.float64)
        everyone = np.arange(len(rows))
        for feature in np.unique(features):
            drawn = rng.choice(np.flatnonzero(features == feature), len(rows))
            rows[:, feature] = limits[drawn] + rng.choice([-1, 1], len(rows)) * steps[drawn]
        # Ways into leaves come first, so that a forest with too many splits is covered broadly.
        order = np.random.default_rng(seed).permutation(self._children.size)
        order = order[np.argsort((self._children.ravel()[order] >= 0) * 1, kind="stable")]
        nodes, sides = np.divmod(order.take(start + everyone, mode="wrap"), 3)
        rows[everyone, features[nodes]] = limits[nodes] + (sides - 1) * steps[nodes]
        while (below := self._parents[nodes] >= 0).any():
            everyone, children = everyone[below], nodes[below]
            nodes = self._parents[children]
            values, leads = (
                rows[everyone, features[nodes]],
                self._children[nodes] == children[:, None],
            )
            is_astray = ~leads[
                np.arange(len(nodes)), 1 + (values > limits[nodes]) - (values < limits[nodes])
            ]
            way = np.where(leads[:, 0], -1, np.where(leads[:, 2], 1, 0))
            rows[everyone, features[nodes]] = np.where(
                is_astray, limits[nodes] + way * steps[nodes], values
            )
        return np.where(np.isfinite(rows), rows, 0).reshape(tame.shape)
