"""The shapes of the `ai.onnx.ml` operators, for most of which onnx infers only element types."""

from collections.abc import Callable, Mapping, Sequence
from math import comb, prod
from typing import Any

from interchange.builder.expression import Term
from interchange.builder.types import Shape
from interchange.operators import ML
from interchange.tensors import Dim

Attributes = Mapping[str, Any]


def ml_shapes(
    domain: str, op_type: str, inputs: Sequence[Term | None], attributes: Attributes
) -> Sequence[Shape | None] | None:
    """The shape of each output, or None to leave them to onnx."""
    rule = _RULES.get(op_type) if domain == ML else None
    shapes = [term.type.shape for term in inputs if term]
    return rule(attributes, *shapes) if rule and shapes else None


def _table(x: Shape | None, columns: Dim) -> list[Shape]:
    """A row for each sample. A vector is one sample."""
    return [(None if x is None else x[0] if len(x) > 1 else 1, columns)]


def _listed(attributes: Attributes, word: str) -> int:
    """The length of whichever alternative attribute with this word in its name is given."""
    return sum(len(values) for name, values in attributes.items() if word in name)


def _classifier(attributes: Attributes, x: Shape | None) -> list[Shape]:
    count = _listed(attributes, "classlabels")
    if count > 2 and sum(attributes.get("vectors_per_class", ())) and "prob_a" not in attributes:
        count = comb(count, 2)  # An uncalibrated support vector machine scores each pair.
    (scores,) = _table(x, count)
    return [scores[:1], scores]


def _extracted(_: Attributes, x: Shape | None, indices: Shape | None = None) -> list[Shape | None]:
    sizes: list[Any] = [None] if indices is None else [size for size in indices if size != 1]
    is_static = all(isinstance(size, int) for size in sizes)
    count = prod(sizes) if is_static else sizes[0] if len(sizes) == 1 else None
    return [x and (*(x[:-1] or (1,)), count)]


_RULES: dict[str, Callable[..., Sequence[Shape | None]]] = {
    **dict.fromkeys(("Imputer", "LabelEncoder", "Normalizer", "Scaler"), lambda _, x: [x]),
    **dict.fromkeys(("LinearClassifier", "SVMClassifier", "TreeEnsembleClassifier"), _classifier),
    "ArrayFeatureExtractor": _extracted,
    "CastMap": lambda a, _: [(1, a.get("max_map", 1) if "map_form" in a else None)],
    "DictVectorizer": lambda a, _: [(1, _listed(a, "vocabulary"))],
    "FeatureVectorizer": lambda a, x, *_: _table(x, sum(a.get("inputdimensions", ())) or None),
    "LinearRegressor": lambda a, x: _table(x, a.get("targets", 1)),
    "SVMRegressor": lambda _, x: _table(x, 1),
    "TreeEnsemble": lambda a, x: _table(x, a.get("n_targets")),
    "TreeEnsembleRegressor": lambda a, x: _table(x, a.get("n_targets")),
}
