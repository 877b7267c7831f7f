"""`merge_lora`: folds adapters into the weights."""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from interchange.arguments import typechecked
from interchange.builder import op
from interchange.builder.adapted import METADATA_KEY, Adapters, factor_names
from interchange.builder.value import Value
from interchange.errors import ModelError
from interchange.files import ModelLike, as_model
from interchange.files.reading import model_in
from interchange.graph.constants import is_stored
from interchange.graph.editing import Store, discard_unused
from interchange.graph.queries import all_values
from interchange.tensors import Array, onnx_type
from interchange.transforms.adapters.matrices import affine_map, matrix_of
from interchange.transforms.adapters.projections import Projection, find_projections
from interchange.transforms.rewriting import Rewriter
from interchange.transforms.weights import read_weights, with_weights


@typechecked
def merge_lora(model: ModelLike) -> ir.Model:
    """The model with its adapters folded into the weights.

    A quantised layer that had one becomes a float layer, since rounding it again would lose most of
    what was learnt. `quantize` can make the result small again, within a budget.
    """
    result = as_model(model_in(model))
    if (adapters := Adapters.of(result)) is None:
        raise ModelError("The model has no adapters to merge. `lora` adds them.")
    names = [name for path in adapters.paths for name in factor_names(path)]
    factors = read_weights(result, names)
    changes = {
        path: factors[b].astype(float) @ factors[a] * (adapters.alpha / adapters.rank)
        for path, (a, b) in zip(adapters.paths, map(factor_names, adapters.paths), strict=True)
    }
    for value in [value for value in result.graph.inputs if value.name in factors]:
        result.graph.inputs.remove(value)
    _remove_sums(result, adapters)
    del result.metadata_props[METADATA_KEY]
    merger = _Merger(result, changes)
    for projection in find_projections(result):
        merger.merge(projection)
    if merger.unmerged:
        raise _edited(min(merger.unmerged))
    return with_weights(result, merger.weights)


def _edited(name: str) -> ModelError:
    return ModelError(
        f"The adapter at {name!r} is no longer where `lora` put it. Merge before any other tool "
        "optimises or quantises the model."
    )


def _remove_sums(model: ir.Model, adapters: Adapters) -> None:
    sums = [value for value in all_values(model) if value.name in adapters.sums]
    if missing := adapters.sums.keys() - {value.name for value in sums}:
        raise _edited(min(missing))
    for total in sums:
        node = total.producer()
        if node is None or len(node.inputs) != 2 or (base := node.inputs[0]) is None:
            raise _edited(total.name or "")
        total.replace_all_uses_with(base, replace_graph_outputs=True)
        if base.producer() and not is_stored(base):
            base.name = total.name
        discard_unused([total])


class _Merger:
    def __init__(self, model: ir.Model, changes: Mapping[str, Array]) -> None:
        self._changes, self._store, self._rewriter = changes, Store(model), Rewriter(model)
        self._terms, self._results = self._rewriter.terms, dict[ir.Value, ir.Value]()
        self.unmerged = set(changes)
        self.weights: dict[str, Array] = {}
        """The new values of weights that only one layer reads, and which keep their names."""

    def merge(self, projection: Projection) -> None:
        if not (parts := [part for part in projection.parts if part.path in self._changes]):
            return
        self.unmerged -= {part.path for part in parts}
        change = np.zeros((projection.inputs, projection.outputs))
        for part in parts:
            change[:, part.start : part.end] = self._changes[part.path].T
        node, weight = projection.node, projection.weight
        of = self._terms[weight].type
        if not of.is_float or (projection.ends and projection.ends[0] is not node.inputs[0]):
            self._replace_layer(projection, change, f"{parts[0].path}.weight")
            return
        merged = matrix_of(weight) + (change.T if projection.is_transposed else change)
        if is_stored(weight) and len(weight.uses()) == 1:
            self.weights[weight.name or ""] = merged.astype(of.dtype)
        else:
            name = f"{parts[0].path}.weight"
            node.replace_input_with(1, self._store.add(node.graph, name, merged.astype(of.dtype)))
            discard_unused([weight])

    def _replace_layer(self, projection: Projection, change: Array, name: str) -> None:
        assert projection.ends is not None
        x, y = projection.ends
        matrix, bias = affine_map(projection.node, x, y)
        dtype, anchor = self._terms[y].type.dtype, y.producer()
        assert anchor is not None
        x = self._results.get(x, x)
        x.type = x.type or ir.TensorType(onnx_type(dtype))
        weight = self._store.add(anchor.graph, name, (matrix + change).astype(dtype))

        def linear(x: Value, weight: Value) -> Value:
            product = op.matmul(x, weight)
            return op.add(product, bias.astype(dtype)) if bias.any() else product

        (new,) = self._rewriter.insert(anchor, linear, x, weight)
        y.replace_all_uses_with(new, replace_graph_outputs=True)
        new.name, new.type, new.shape = y.name, y.type, y.shape
        self._results[y] = new
        discard_unused([y])
