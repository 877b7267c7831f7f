"""A lifted model, and the choice by name of what to differentiate in it."""

import warnings
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import cached_property

import onnx_ir as ir

from interchange.autodiff.activity import behind_rounding
from interchange.autodiff.gradient_operator import (
    GradientLifter,
    gradient_nodes,
    link_gradient_operators,
)
from interchange.autodiff.registry import is_straight_through
from interchange.builder.adapted import Adapters
from interchange.builder.expression import Term
from interchange.builder.models import LiftedModel
from interchange.builder.value import Value
from interchange.builder.weights import weights_of
from interchange.errors import GradientError, GradientWarning, listing, suggestion
from interchange.files import ModelLike, as_model
from interchange.graph.scopes import readable_names

Selection = str | Sequence[str] | None


class DifferentiableModel(LiftedModel):
    def __init__(self, model: ModelLike) -> None:
        source = as_model(model)
        link_gradient_operators(source)
        super().__init__(source, GradientLifter)
        self._called: dict[Term, str] = {}

    @cached_property
    def readable_names(self) -> dict[str, str]:
        return readable_names(self.source)

    def name_of(self, x: Value) -> str:
        """The name under which a tensor was selected."""
        return self._called.get(x.term, x.name or "")

    def _expanded(self, name: str, ys: Sequence[Value]) -> list[str]:
        """The weights that a name stands for: a tensor's, a readable one, or a glob of either."""
        if name in self.tensors or name in self.inner_names:
            return [name]
        readable, found = self.readable_names, []
        for weight in weights_of(ys, through_quantized=True):
            names = filter(None, (readable.get(weight.name or ""), weight.name))
            if called := next((n for n in names if n == name or fnmatchcase(n, name)), None):
                self._called[weight.term] = called
                found.append(weight.name or "")
        return found or [name]

    def default_weights(self, ys: Sequence[Value], *, through_quantized: bool) -> list[Value]:
        """Those that `ys` depend on. In a model with adapters, all the others are frozen."""
        weights = weights_of(ys, through_quantized=through_quantized)
        trained = set(adapters.weights) if (adapters := Adapters.of(self.source)) else None
        return [x for x in weights if trained is None or x.name in trained]

    def select(self, names: str | Sequence[str]) -> list[Value]:
        """The tensors with these names, each once."""
        chosen = dict.fromkeys([names] if isinstance(names, str) else names)
        if not chosen:
            raise GradientError("An empty list names no tensor. Name some, or leave it out.")
        for name in (name for name in chosen if name not in self.tensors):
            if name in self.inner_names:
                raise GradientError(
                    f"{name!r} is computed inside a branch or loop body, so it has no single "
                    "value. Choose a tensor of the main graph, or a weight."
                )
            known = self.outputs | self.tensors  # The outputs first, since the list is cut short.
            raise GradientError(f"The model has no tensor {name!r}. {suggestion(name, known)}")
        return [self.tensors[name] for name in chosen]

    def select_of(self, of: Selection) -> list[Value]:
        """The tensors to differentiate: by default, the only float output."""
        if of is not None:
            return self.select(of)
        floats = [name for name, value in self.outputs.items() if value.type.is_float]
        if len(floats) != 1:
            raise GradientError(
                f"The model has {len(floats)} float outputs ({listing(floats)}). "
                "Say what to differentiate with `of` (--of)."
            )
        return self.select(floats)

    def select_wrt(self, wrt: Selection, ys: Sequence[Value]) -> list[Value]:
        """The tensors to differentiate by: by default, the weights that `ys` depend on."""
        through = is_straight_through()
        if wrt is None:
            xs = self.default_weights(ys, through_quantized=through)
        else:
            names = [wrt] if isinstance(wrt, str) else wrt
            xs = self.select([own for name in names for own in self._expanded(name, ys)])
        if not through:
            meant = self.default_weights(ys, through_quantized=True) if wrt is None else xs
            _report_rounding(ys, meant, is_fatal=not xs)
        if xs:
            for x in xs:
                x.term.slot.requires_grad = True
            return xs
        floats = listing(x.name or "" for x in self.inputs if x.type.is_float)
        raise GradientError(
            f"{listing(y.name or '' for y in ys)} depends on no weights. Name tensors with `wrt` "
            f"(--wrt); the float inputs are: {floats}."
        )


def _report_rounding(ys: Sequence[Value], xs: Sequence[Value], *, is_fatal: bool) -> None:
    """Says which gradients lack a path, since zeros or a part of the sum look like any other."""
    rounding = behind_rounding(ys)
    if not (cut := [x for x in xs if x.term in rounding]):
        return
    call = rounding[cut[0].term]
    error = GradientError(
        f"Rounding or quantisation, as in {call.label} ({call.op_type}), cuts some or all paths to "
        f"{listing((x.name or '' for x in cut), 3)}, and the gradient along those is zero. To pass "
        "it on as if nothing were rounded, use straight_through=True (--straight-through)."
    )
    if is_fatal:
        raise error
    warnings.warn(str(error), GradientWarning, stacklevel=1)


def lower_gradient_operators(model: ir.Model) -> ir.Model:
    """The model with standard nodes in place of each Gradient node; itself if it has none."""
    return DifferentiableModel(model).to_model() if gradient_nodes(model) else model
