"""`requires_grad`, `backward` and `.grad`: PyTorch's bookkeeping, over lazy values."""

from typing import Any

from interchange.autodiff.backward import backpropagate
from interchange.autodiff.cotangents import or_zeros
from interchange.builder import marks, op
from interchange.builder.expression import Term, ancestors
from interchange.builder.leaves import as_value, set_requires_grad
from interchange.builder.methods import value_methods
from interchange.builder.sizes import filled, shape_of, static_shape
from interchange.builder.types import may_be_equal
from interchange.builder.value import Operand, Value
from interchange.errors import GradientError


@value_methods
class AutogradMethods:
    @property
    def requires_grad(self: Any) -> bool:
        """Whether this is a leaf that collects a gradient, or depends on one."""
        return any(leaf.slot.requires_grad for leaf in _leaves(self.term))

    @requires_grad.setter
    def requires_grad(self: Any, flag: bool) -> None:
        self.requires_grad_(flag)

    def requires_grad_(self: Any, requires_grad: bool = True) -> Value:
        """Says whether `backward` collects a gradient here, and a stored tensor is a weight."""
        value: Value = self
        if _is_leaf(value.term) or not value.requires_grad:
            return set_requires_grad(value, requires_grad)
        if not requires_grad:
            raise GradientError(f"{value!r} is computed from parameters. Use `detach()` instead.")
        return value

    @property
    def grad(self: Any) -> Value | None:
        """The sum of the gradients that `backward` has brought to this leaf, or None."""
        gradient: Value | None = self.term.slot.grad
        return gradient

    @grad.setter
    def grad(self: Any, gradient: Operand | None) -> None:
        if gradient is not None and self.term.slot.owner is None:
            raise GradientError(f"{self!r} collects no gradient. Set its requires_grad first.")
        self.term.slot.grad = None if gradient is None else _like(self, gradient)

    def backward(self: Any, gradient: Operand | None = None, retain_graph: bool = True) -> None:
        """Adds to the `.grad` of each leaf that requires one. Unless this value has one element,
        it needs its own `gradient`. An expression is never freed, whatever `retain_graph` says."""
        leaves = _leaves(self.term)
        targets = [leaf for leaf in leaves if leaf.slot.requires_grad]
        if not targets:
            raise GradientError(
                f"{self!r} depends on nothing that requires a gradient. Use a parameter, or set "
                "requires_grad on an input."
            )
        if gradient is None:
            shape = static_shape(self)
            if shape is None or set(shape) - {1}:
                raise GradientError(
                    f"{self!r} is not a scalar. Give its gradient, or sum it first."
                )
            gradient = filled(shape_of(self), 1, self.dtype) if shape else 1
        found = backpropagate([(self, _like(self, gradient))], targets, boundary=leaves)
        for leaf in targets:
            result, earlier = or_zeros(found.get(leaf), Value(leaf)), leaf.slot.grad
            leaf.slot.grad = Value(result.term) if earlier is None else op.add(earlier, result)


def _is_leaf(term: Term) -> bool:
    """Whether `backward` ends at a term. A parameter stays a leaf when it is updated in place."""
    return term.slot.owner is not None or term.call is None


def _leaves(root: Term) -> list[Term]:
    """The leaves that a gradient of `root` may reach."""
    terms, _ = ancestors([root] if root.type.is_float else [], marks.attached_floats, stop=_is_leaf)
    return [term for term in terms if _is_leaf(term)]


def _like(value: Value, gradient: Operand) -> Value:
    given = as_value(gradient, value.dtype)
    if given.dtype != value.dtype or not may_be_equal(given.type.shape, value.type.shape):
        raise GradientError(f"The gradient must be {value.type}, like the value, not {given.type}.")
    return Value(given.term)
