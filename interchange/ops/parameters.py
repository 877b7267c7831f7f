"""`requires_grad`, `backward` and `.grad`: PyTorch's bookkeeping, over lazy values."""

from interchange.builder import marks, op
from interchange.builder.expression import GradientSlot, Term, ancestors
from interchange.builder.leaves import as_value
from interchange.builder.sizes import filled, shape_of, static_shape
from interchange.builder.types import may_be_equal
from interchange.builder.value import Operand, Value
from interchange.errors import GradientError
from interchange.ops.creation import zeros_like


def _is_leaf(term: Term) -> bool:
    """Whether `backward` ends at a term. A parameter stays a leaf when it is updated in place."""
    return term.slot is not None or term.call is None


def _leaves(root: Term) -> list[Term]:
    """The leaves that a gradient of `root` may reach."""
    terms, _ = ancestors([root] if root.type.is_float else [], marks.attached_floats, stop=_is_leaf)
    return [term for term in terms if _is_leaf(term)]


def _is_wanted(leaf: Term) -> bool:
    return leaf.slot is not None and leaf.slot.is_enabled


def requires_grad(value: Value) -> bool:
    return any(map(_is_wanted, _leaves(value.term)))


def set_requires_grad(value: Value, requires_grad: bool = True) -> Value:
    """Says whether `backward` collects a gradient here, and whether a stored tensor is a weight."""
    term = value.term
    if requires_grad and not term.type.is_float:
        raise GradientError(f"{value!r} cannot require a gradient: only floats have one.")
    if not _is_leaf(term) and value.requires_grad:
        if not requires_grad:
            raise GradientError(f"{value!r} is computed from parameters. Use `detach()` instead.")
        return value
    if requires_grad:
        term.slot = term.slot or GradientSlot(value)
        term.known = None
    if term.slot is not None:
        term.slot.is_enabled = requires_grad
    if term.stored is not None:
        term.trainable = requires_grad
    return value


def set_grad(value: Value, gradient: Operand | None) -> None:
    if value.term.slot is not None:
        value.term.slot.grad = None if gradient is None else _like(value, gradient)
    elif gradient is not None:
        raise GradientError(f"{value!r} collects no gradient. Set its requires_grad first.")


def backward(value: Value, gradient: Operand | None = None, retain_graph: bool = True) -> None:
    """Adds to the `.grad` of each leaf that requires one. Unless this value has one element, it
    needs its own `gradient`. An expression is never freed, whatever `retain_graph` says."""
    from interchange.autodiff.backward import backpropagate

    leaves = _leaves(value.term)
    targets = [leaf for leaf in leaves if _is_wanted(leaf)]
    if not targets:
        raise GradientError(
            f"{value!r} depends on nothing that requires a gradient. Use a parameter, or set "
            "requires_grad on an input."
        )
    if gradient is None:
        shape = static_shape(value)
        if shape is None or set(shape) - {1}:
            raise GradientError(f"{value!r} is not a scalar. Give its gradient, or sum it first.")
        gradient = filled(shape_of(value), 1, value.dtype) if shape else 1
    found = backpropagate([(value, _like(value, gradient))], targets, boundary=leaves)
    for leaf in targets:
        assert leaf.slot is not None
        result = found[leaf] if leaf in found else zeros_like(Value(leaf))
        earlier = leaf.slot.grad
        leaf.slot.grad = Value(result.term) if earlier is None else op.add(earlier, result)


def _like(value: Value, gradient: Operand) -> Value:
    given = as_value(gradient, value.dtype)
    if given.dtype != value.dtype or not may_be_equal(given.type.shape, value.type.shape):
        raise GradientError(f"The gradient must be {value.type}, like the value, not {given.type}.")
    return Value(given.term)
