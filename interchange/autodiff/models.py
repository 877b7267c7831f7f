"""Derivatives of whole models."""

import onnx_ir as ir

from interchange.autodiff.lifted import LiftedModel, Selection
from interchange.autodiff.values import required_gradients
from interchange.builder.leaves import constant
from interchange.builder.value import Value
from interchange.files import ModelLike


def grad(model: ModelLike, of: Selection = None, wrt: Selection = None) -> ir.Model:
    """The model with backward nodes appended, in standard ONNX. Its inputs and outputs are kept.

    Args:
        model: A path, an `onnx.ModelProto` or an `onnx_ir.Model`. It is never modified.
        of: The float tensors to differentiate; by default the only float output. One of rank 0
            is seeded with 1, and any other adds an input `<of>_grad`.
        wrt: Any float tensors, each of which gets an output `<name>_grad`; by default all the
            weights that `of` depends on.
    """
    lifted = LiftedModel(model)
    ys = lifted.select_of(of)
    xs = lifted.select_wrt(wrt, ys)
    seeds = [(y, _seed(lifted, y)) for y in ys]
    for x, gradient in zip(xs, required_gradients(seeds, xs), strict=True):
        lifted.add_output(f"{x.name}_grad", gradient)
    return lifted.to_model()


def _seed(lifted: LiftedModel, y: Value) -> Value:
    return constant(1, y.dtype) if y.type.shape == () else lifted.add_input(f"{y.name}_grad", y)
