"""The tensors that a module stores."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeGuard

import numpy as np

from interchange.builder.expression import Origin, Term, ancestors
from interchange.builder.leaves import parameter
from interchange.builder.value import Operand, Value
from interchange.errors import BuildError
from interchange.tensors import Array, numpy_type, to_array

generator = np.random.default_rng(0)
"""Draws all initial weights. Its fixed start makes the same program give the same file."""


def manual_seed(seed: int) -> None:
    """Restarts the draws of initial weights. They have PyTorch's distributions, not its numbers."""
    generator.bit_generator.state = np.random.default_rng(seed).bit_generator.state


class Parameter(Value):
    """A weight of a module, from an array or from `zeros`, `randn` and the like."""

    __slots__ = ()

    def __init__(self, data: Operand, requires_grad: bool = True) -> None:
        array = array_of(data) if isinstance(data, Value) else data
        if array is None:
            raise BuildError(
                f"A Parameter needs its elements now, but {data!r} is lazy. Pass a NumPy array, "
                "such as the one that `executor.evaluate` gives."
            )
        self.term = parameter(array, requires_grad=requires_grad).term
        self.term.slot.owner = self

    @property
    def data(self) -> "Parameter":
        """The parameter itself, whose in-place forms never count towards a gradient."""
        return self

    @data.setter
    def data(self, array: Operand) -> None:
        self.term = replace(Parameter(array).term, name=self.name, slot=self.term.slot)

    def __reduce__(self) -> tuple[Any, ...]:
        return Parameter, (array_of(self), bool(self.term.slot.trainable))


class Buffer(Value):
    """A tensor of a module that gets no gradient. Only a `persistent` one is in `state_dict`."""

    __slots__ = ("persistent",)

    def __init__(self, data: Operand, *, persistent: bool = True) -> None:
        self.persistent = persistent
        array = array_of(data) if isinstance(data, Value) else data
        if array is None and isinstance(data, Value):
            self.term = data.term
        else:
            self.term = Parameter(data if array is None else array, requires_grad=False).term
            self.term.slot.owner = self

    def __deepcopy__(self, _: Any) -> "Buffer":
        return Buffer(self, persistent=self.persistent)


def is_parameter(member: object) -> TypeGuard[Value]:
    """Whether something is a Parameter, or a value from `ix.parameter`."""
    if not isinstance(member, Value) or isinstance(member, Buffer):
        return False
    slot = member.term.slot
    return isinstance(member, Parameter) or (slot.owner is member and slot.trainable is not None)


def store(handle: Value, array: Array) -> None:
    """Repoints a handle to a leaf with these elements, which nobody else may write to."""
    old = handle.term
    new = Term(old.type._replace(dtype=array.dtype, shape=array.shape), Origin.INITIALIZER)
    slot = old.slot if old.slot.owner is handle else new.slot
    slot.owner, slot.trainable = handle, bool(slot.trainable)
    array.flags.writeable = False
    elements = None if old.known is None else array
    handle.term = replace(new, name=old.name, stored=array, elements=elements, slot=slot)


def rename(handle: Value, name: str) -> None:
    """Names a leaf in the expressions that read it already too, so that it stays one weight."""
    if handle.term.stored is not None:
        object.__setattr__(handle.term, "name", name)
        handle.term.slot.may_be_numbered = True


def _drawn(method: str) -> Callable[..., Array]:
    def draw(like: Array, *, seed: float | None = None, **settings: Any) -> Array:
        source = generator if seed is None else np.random.default_rng(int(seed))
        if settings.keys() - {"dtype"}:
            raise TypeError
        return np.asarray(getattr(source, method)(like.shape), like.dtype)

    return draw


# Models are run elsewhere. This is only what it takes to write `Parameter(0.02 * ix.randn(8))`.
_STARTING_VALUES: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Cast": lambda x, *, to: x.astype(numpy_type(to)),
    "ConstantOfShape": lambda shape, *, value: np.full(shape, np.ravel(value)[0]),
    "Div": np.divide,
    "Identity": np.asarray,
    "Mul": np.multiply,
    "RandomNormalLike": _drawn("standard_normal"),
    "RandomUniformLike": _drawn("random"),
    "Range": np.arange,
    "Sub": np.subtract,
}


def array_of(value: Value) -> Array | None:
    """The elements of a stored tensor, or of simple arithmetic on fills and draws; else None."""
    terms, calls = ancestors([value.term])
    if any(term.call is None and term.stored is None for term in terms):
        return None
    arrays = {
        term: term.stored if isinstance(term.stored, np.ndarray) else to_array(term.stored)
        for term in terms
        if term.stored is not None
    }
    for call in calls:
        try:
            compute = _STARTING_VALUES[call.op_type]
            result = compute(*(arrays[term] for term in call.inputs if term), **call.attributes)
        except (KeyError, TypeError):
            return None
        arrays[call.outputs[0]] = np.asarray(result, call.outputs[0].type.dtype)
    return arrays[value.term]
