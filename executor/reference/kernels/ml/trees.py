"""The tree ensembles. Each decodes its attributes into a `Forest` when the plan is made."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from executor.reference.kernels.arguments import chosen
from executor.reference.kernels.ml import ml_kernel
from executor.reference.kernels.ml.forest import MEMBER, MODES, Branches, Forest, Votes
from executor.reference.kernels.ml.scores import feature_rows, one_of, transformed, two_classes
from interchange.tensors import Array, DType

Ints: TypeAlias = Sequence[int] | None
Floats: TypeAlias = Sequence[float] | None

_AGGREGATES = dict(enumerate(("AVERAGE", "SUM", "MIN", "MAX")))
_TRANSFORMS = dict(enumerate(("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")))
_LISTED_MODES = {name: code for code, name in enumerate(MODES[:MEMBER])} | {"LEAF": -1}


@ml_kernel("TreeEnsemble", since=5, prepares=True)
def tree_ensemble(
    _: Array | None,
    *,
    leaf_targetids: Ints,
    leaf_weights: Array,
    n_targets: int | None,
    aggregate_function: int,
    post_transform: int,
    **nodes: Any,
) -> Callable[[Array], Array]:
    branches = _numbered_branches(**nodes)
    targets = _ints(leaf_targetids)
    forest = Forest(
        branches,
        Votes(np.arange(len(targets)), targets, leaf_weights, len(targets)),
        n_targets or int(targets.max()) + 1,
        chosen("aggregate_function", aggregate_function, _AGGREGATES),
    )
    transform = chosen("post_transform", post_transform, _TRANSFORMS)
    return lambda x: transformed(forest.scores(feature_rows(x)), transform).astype(x.dtype)


@ml_kernel("TreeEnsembleRegressor", prepares=True)
def tree_ensemble_regressor(
    _: Array | None,
    *,
    target_treeids: Ints,
    target_nodeids: Ints,
    target_ids: Ints,
    target_weights: Floats,
    target_weights_as_tensor: Array | None,
    base_values: Floats,
    base_values_as_tensor: Array | None,
    n_targets: int | None,
    aggregate_function: str,
    post_transform: str,
    float_type: DType,
    **nodes: Any,
) -> Callable[[Array], Array]:
    weights = _numbers(target_weights, target_weights_as_tensor)
    trees = _listed_trees(target_treeids, target_nodeids, _ints(target_ids), weights, **nodes)
    forest = Forest(*trees, n_targets or max(target_ids or (0,)) + 1, aggregate_function)
    base = _base(_numbers(base_values, base_values_as_tensor), forest.target_count)

    def predict(x: Array) -> Array:
        return transformed(forest.scores(feature_rows(x)) + base, post_transform).astype(float_type)

    return predict


@ml_kernel("TreeEnsembleClassifier", prepares=True)
def tree_ensemble_classifier(
    _: Array | None,
    *,
    class_treeids: Ints,
    class_nodeids: Ints,
    class_ids: Ints,
    class_weights: Floats,
    class_weights_as_tensor: Array | None,
    base_values: Floats,
    base_values_as_tensor: Array | None,
    classlabels_int64s: Ints,
    classlabels_strings: Sequence[str] | None,
    post_transform: str,
    float_type: DType,
    **nodes: Any,
) -> Callable[[Array], tuple[Array, Array]]:
    labels = one_of(classlabels_int64s=classlabels_int64s, classlabels_strings=classlabels_strings)
    weights = _numbers(class_weights, class_weights_as_tensor)
    trees = _listed_trees(class_treeids, class_nodeids, _ints(class_ids), weights, **nodes)
    forest = Forest(*trees, len(labels))
    base = _base(_numbers(base_values, base_values_as_tensor), len(labels))
    # Converters give a binary model one column of votes, whichever, for its positive class.
    is_binary = len(labels) == 2 and len(set(class_ids or ())) == 1
    is_probability = post_transform in ("NONE", "PROBIT") and bool((weights >= 0).all())

    def classify(x: Array) -> tuple[Array, Array]:
        scores = forest.scores(feature_rows(x))
        if is_binary:
            positive = (scores.sum(1) + base[1]).astype(float_type)
            scores = two_classes(positive, is_probability=is_probability)
        else:
            # Rounding first makes a tie of scores that are reported as equal.
            scores = (scores + base).astype(float_type)
        return labels[scores.argmax(1)], transformed(scores, post_transform).astype(float_type)

    return classify


def branches_of(attributes: Mapping[str, Any]) -> Branches:
    """The inner nodes of any of the three operators."""
    nodes = {k: v for k, v in attributes.items() if k.startswith(("nodes_", "tree_", "member"))}
    if "tree_roots" in nodes:
        return _numbered_branches(**nodes)
    return _listed_trees((), (), _ints(()), np.empty(0), **nodes)[0]


def _numbered_branches(
    *,
    tree_roots: Ints,
    nodes_featureids: Ints,
    nodes_splits: Array,
    nodes_modes: Array,
    nodes_truenodeids: Ints,
    nodes_trueleafs: Ints,
    nodes_falsenodeids: Ints,
    nodes_falseleafs: Ints,
    nodes_missing_value_tracks_true: Ints = None,
    nodes_hitrates: Array | None = None,  # only a hint for laying out the nodes
    membership_values: Array | None = None,
) -> Branches:
    def children(positions: Ints, are_leaves: Ints) -> Array:
        return np.where(_ints(are_leaves), ~_ints(positions), _ints(positions))

    return Branches(
        _ints(tree_roots),
        _ints(nodes_featureids),
        nodes_splits,
        nodes_modes,
        (
            children(nodes_truenodeids, nodes_trueleafs),
            children(nodes_falsenodeids, nodes_falseleafs),
        ),
        _ints(nodes_missing_value_tracks_true or (0,) * len(nodes_modes)),
        () if membership_values is None else _split_at_nan(membership_values),
    )


def _listed_trees(
    vote_trees: Ints,
    vote_nodes: Ints,
    targets: Array,
    weights: Array,
    /,
    *,
    nodes_treeids: Sequence[int],
    nodes_nodeids: Sequence[int],
    nodes_modes: Sequence[str],
    nodes_featureids: Ints,
    nodes_truenodeids: Sequence[int],
    nodes_falsenodeids: Sequence[int],
    nodes_values: Floats = None,
    nodes_values_as_tensor: Array | None = None,
    nodes_missing_value_tracks_true: Ints = None,
    nodes_hitrates: Floats = None,
    nodes_hitrates_as_tensor: Array | None = None,
) -> tuple[Branches, Votes]:
    """Decodes the older encoding, which lists leaves among the nodes and names each by two ids."""
    modes = _ints([chosen("nodes_modes", mode, _LISTED_MODES) for mode in nodes_modes])
    inner, trees = modes >= 0, _ints(nodes_treeids)
    numbers = np.where(
        inner, np.cumsum(inner, dtype=np.int64) - 1, -np.cumsum(~inner, dtype=np.int64)
    )
    number_of = dict(zip(zip(nodes_treeids, nodes_nodeids, strict=True), numbers, strict=True))

    def numbered(trees: Array, nodes: Array) -> Array:
        try:
            return _ints(
                [number_of[key] for key in zip(trees.tolist(), nodes.tolist(), strict=True)]
            )
        except KeyError as error:
            raise ValueError("tree {} has no node {}".format(*error.args[0])) from None

    branches = Branches(
        numbers[np.unique(trees, return_index=True)[1]],
        _ints(nodes_featureids)[inner],
        _numbers(nodes_values, nodes_values_as_tensor)[inner],
        modes[inner],
        (
            numbered(trees[inner], _ints(nodes_truenodeids)[inner]),
            numbered(trees[inner], _ints(nodes_falsenodeids)[inner]),
        ),
        _ints(nodes_missing_value_tracks_true or (0,) * len(modes))[inner],
    )
    voters = numbered(_ints(vote_trees), _ints(vote_nodes))
    # Old converters also attach weights to inner nodes, where no walk ends.
    at_leaf = voters < 0
    return branches, Votes(~voters[at_leaf], targets[at_leaf], weights[at_leaf], sum(~inner))


def _ints(values: Ints) -> Array:
    return np.array(values or (), np.int64)


def _numbers(listed: Floats, tensor: Array | None) -> Array:
    return np.asarray((listed or ()) if tensor is None else tensor, np.float64)


def _base(values: Array, count: int) -> Array:
    if len(values) not in (0, 1, count):
        raise ValueError(f"there are {len(values)} base values for {count} targets")
    return np.broadcast_to(values if len(values) else 0.0, count)


def _split_at_nan(values: Array) -> list[Array]:
    *sets, last = np.split(values, np.flatnonzero(np.isnan(values)) + 1)
    return [members[:-1] for members in sets] + ([last] if len(last) else [])
