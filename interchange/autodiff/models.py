"""Derivatives of whole models. Each keeps the model's inputs and outputs, and adds its own."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import onnx_ir as ir

from interchange.arguments import typechecked
from interchange.autodiff import registry
from interchange.autodiff.selection import DifferentiableModel, Selection
from interchange.autodiff.values import (
    check_dependence,
    jacobian_vector_product,
    jacobians,
    vector_jacobian_product,
)
from interchange.builder.leaves import constant
from interchange.builder.value import Value
from interchange.files import ModelLike
from interchange.files.conversion import collector_paused


@typechecked
def grad(
    model: ModelLike, of: Selection = None, wrt: Selection = None, *, straight_through: bool = False
) -> ir.Model:
    """The model with backward nodes appended, in standard ONNX.

    Args:
        model: A path, an `onnx.ModelProto` or an `onnx_ir.Model`. It is never modified.
        of: The float tensors to differentiate; by default the only float output. One of rank 0
            is seeded with 1, and any other adds an input `<of>_grad`.
        wrt: Any float tensors, each of which gets an output `<name>_grad`; by default all the
            weights that `of` depends on. A weight also goes by its layer's path, or a glob.
        straight_through: Lets gradients pass through rounding and quantisation, which otherwise
            stop them, with a `GradientWarning`.
    """
    with _prepared(model, of, wrt, straight_through) as (lifted, ys, xs):
        for x, gradient in zip(xs, _seeded_gradients(lifted, ys, xs), strict=True):
            lifted.add_output(f"{lifted.name_of(x)}_grad", gradient)
    return lifted.to_model()


@typechecked
def jvp(
    model: ModelLike, of: Selection = None, wrt: Selection = None, *, straight_through: bool = False
) -> ir.Model:
    """The model with its derivative along a direction appended.

    Each `wrt` adds an input `<name>_tangent`, and each `of` an output `<name>_tangent`. The
    arguments are those of `grad`.
    """
    with _prepared(model, of, wrt, straight_through) as (lifted, ys, xs):
        tangents = [lifted.add_input(f"{lifted.name_of(x)}_tangent", x.type) for x in xs]
        for y, tangent in zip(ys, jacobian_vector_product(ys, xs, tangents), strict=True):
            lifted.add_output(f"{y.name}_tangent", tangent)
    return lifted.to_model()


@typechecked
def jacobian(
    model: ModelLike, of: Selection = None, wrt: Selection = None, *, straight_through: bool = False
) -> ir.Model:
    """The model with its Jacobians appended, each of shape `of.shape + wrt.shape`.

    The outputs are `<wrt>_jacobian`, or `<of>_<wrt>_jacobian` if there are several `of`. Running it
    takes one backward pass for each element of `of`. The arguments are those of `grad`.
    """
    with _prepared(model, of, wrt, straight_through) as (lifted, ys, xs):
        _add_blocks(lifted, ys, ys, xs, "jacobian")
    return lifted.to_model()


@typechecked
def hessian(
    model: ModelLike, of: Selection = None, wrt: Selection = None, *, straight_through: bool = False
) -> ir.Model:
    """The model with its second derivatives appended. `of` is seeded as in `grad`.

    One `wrt` gives an output `<wrt>_hessian` of shape `wrt.shape + wrt.shape`. Several give a
    block `<a>_<b>_hessian` for each pair.
    """
    with _prepared(model, of, wrt, straight_through) as (lifted, ys, xs):
        _add_blocks(lifted, _seeded_gradients(lifted, ys, xs), xs, xs, "hessian")
    return lifted.to_model()


@contextmanager
def _prepared(
    model: ModelLike, of: Selection, wrt: Selection, straight_through: bool
) -> Iterator[tuple[DifferentiableModel, list[Value], list[Value]]]:
    with registry.straight_through(straight_through), collector_paused():
        lifted = DifferentiableModel(model)
        ys = lifted.select_of(of)
        xs = lifted.select_wrt(wrt, ys)
        check_dependence(ys, xs)
        yield lifted, ys, xs


def _seeded_gradients(
    lifted: DifferentiableModel, ys: Sequence[Value], xs: Sequence[Value]
) -> list[Value]:
    seeds = [
        constant(1, y.dtype) if y.type.shape == () else lifted.add_input(f"{y.name}_grad", y.type)
        for y in ys
    ]
    return vector_jacobian_product(ys, xs, seeds)


def _add_blocks(
    lifted: DifferentiableModel,
    rows: Sequence[Value],
    named_after: Sequence[Value],
    xs: Sequence[Value],
    suffix: str,
) -> None:
    for row, source in zip(rows, named_after, strict=True):
        prefix = f"{lifted.name_of(source)}_" if len(rows) > 1 else ""
        for x, block in zip(xs, jacobians(row, xs), strict=True):
            lifted.add_output(f"{prefix}{lifted.name_of(x)}_{suffix}", block)
