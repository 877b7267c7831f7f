"""A new output layer on a saved encoder."""

import math
from itertools import count

import numpy as np
import onnx_ir as ir

from interchange import ops
from interchange.arguments import check_integers, typechecked
from interchange.builder.adapted import Adapters, factor_names
from interchange.builder.assertions import zero_unless
from interchange.builder.expression import name_scope
from interchange.builder.leaves import constant, parameter
from interchange.builder.models import LiftedModel
from interchange.builder.value import Value
from interchange.errors import InputError, ModelError, listing, suggestion
from interchange.files import ModelLike, as_model
from interchange.graph.queries import all_values
from interchange.signatures import Polarity, Role, Signature

LABELS_KEY = "onnxloom.labels"
_POOLINGS = ("mean", "first", "none")
_NAME = "classifier"


@typechecked
def with_head(
    model: ModelLike, size: int, *, of: str | None = None, pooling: str = "mean", seed: int = 0
) -> ir.Model:
    """The model with a new linear layer, whose `logits` are then its only output.

    Args:
        model: An encoder.
        size: The number of classes, or of values to predict.
        of: The tensor that the layer reads; by default the first float output.
        pooling: For [batch, time, features]: the `mean` of the real positions, the `first`
            position, or `none` for a result at each. An image's [batch, features, height, width]
            takes the mean.
        seed: Fixes the first weights, which are drawn as in PyTorch.
    """
    check_integers(1, size=size)
    check_integers(0, seed=seed)
    if pooling not in _POOLINGS:
        raise InputError(f"`pooling` is one of {listing(_POOLINGS)}, not {pooling!r}.")
    lifted = LiftedModel(as_model(model))
    name = of or next((name for name, y in lifted.outputs.items() if y.type.is_float), "")
    if name not in lifted.tensors:
        raise InputError(f"The model has no tensor {name!r}. {suggestion(name, lifted.tensors)}")
    stems = ("new_" * times + _NAME for times in count())
    stem = next(s for s in stems if not lifted.tensors.keys() & {f"{s}.weight", f"{s}.bias"})
    with name_scope(stem):
        features = _pooled(lifted, lifted.tensors[name], pooling)
        if features.dtype.itemsize == 2:  # Half types would lose an optimiser's small steps.
            features = features.float()
    if not isinstance(width := features.shape[-1], int):
        raise ModelError(f"A head needs a fixed number of features, but {name} is {features.type}.")
    rng, bound = np.random.default_rng(seed), 1 / math.sqrt(width)
    weights = [
        parameter(rng.uniform(-bound, bound, shape).astype(features.dtype), f"{stem}.{key}")
        for key, shape in (("weight", (size, width)), ("bias", (size,)))
    ]
    with name_scope(stem):
        lifted.outputs = {"logits": ops.linear(features, *weights)}
    lifted.source.graph.outputs.clear()  # What they declare is not for the new one.
    result = lifted.to_model()
    result.metadata_props.pop(LABELS_KEY, None)  # They name the classes of an earlier head.
    if adapters := Adapters.of(result):
        # What only the old outputs needed has gone, with its adapters.
        left = {value.name for value in all_values(result)}
        adapters.paths = [path for path in adapters.paths if factor_names(path)[0] in left]
        adapters.sums = {name: paths for name, paths in adapters.sums.items() if name in left}
        trained = [*adapters.also_trained, *(weight.name or "" for weight in weights)]
        adapters.also_trained = [name for name in trained if name in left]
        adapters.store(result)
    return result


def _pooled(lifted: LiftedModel, x: Value, pooling: str) -> Value:
    if x.type.shape is None or x.ndim not in (2, 3, 4) or not x.type.is_float:
        raise ModelError(f"A head reads floats of 2 to 4 dimensions, not {x.type}. Choose `of`.")
    if x.ndim == 4 and pooling != "mean":
        raise InputError(f"An image's {x.type} is pooled by its mean, not by {pooling!r}.")
    if x.ndim == 2 or pooling == "none":
        return x
    if x.ndim == 4:
        return x.mean([2, 3])
    signature = Signature(lifted.source)
    if x.name in signature and signature[x.name or ""].known("time_axis") in (0, 2):
        x = x.movedim(signature[x.name or ""].known("time_axis"), 1)
    if pooling == "first":
        return x[:, 0]
    if (is_real := _real_positions(lifted, signature, x)) is None:
        return x.mean(1)
    return ops.where(is_real[..., None], x, 0).sum(1) / is_real.sum(1, keepdim=True).clamp(min=1)


def _real_positions(lifted: LiftedModel, signature: Signature, x: Value) -> Value | None:
    for given in lifted.inputs:
        meaning = signature[given.name or ""]
        if meaning.polarity and len(given.type.shape or ()) == 2:
            is_real = given.ne(0) if meaning.polarity is Polarity.KEEP else given.eq(0)
            return is_real.transpose(0, 1) if meaning.time_axis == 0 else is_real
        if meaning.role is Role.LENGTHS:
            steps = [
                each.size(axis)
                for each in lifted.inputs
                if (axis := signature[each.name or ""].time_axis) is not None and each.type.shape
            ]
            is_strided = ops.ne(x.size(1), steps[0]) if steps else constant(False)
            zero = zero_unless(
                is_strided, "a mean over lengths needs an output for each input step"
            )
            return ops.arange(x.size(1)) + zero < given.reshape(-1, 1)
    return None
