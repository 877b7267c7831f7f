"""In-place forms. Each repoints one handle, and leaves earlier expressions as they were."""

import zlib
from collections.abc import Callable
from dataclasses import replace
from itertools import count
from typing import Any, Concatenate, ParamSpec

import numpy as np

from interchange.builder import marks
from interchange.builder.calls import assume
from interchange.builder.expression import Origin
from interchange.builder.leaves import as_value, parameter
from interchange.builder.methods import value_methods
from interchange.builder.types import may_be_equal
from interchange.builder.value import Operand, Value
from interchange.errors import BuildError, listing
from interchange.ops import activation, indexing, random, reduction, scattering, shape
from interchange.ops.elementwise import arithmetic, comparison, exponential, special, trigonometry
from interchange.ops.promotion import category, promote, to
from interchange.tensors import Array

Arguments = ParamSpec("Arguments")

_unnamed_draws = count()


def _repoint(handle: Value, result: Value) -> Value:
    """A leaf stays one, with its `.grad`, as after an update under PyTorch's `no_grad`."""
    slot = handle.term.slot
    if slot.requires_grad and slot.owner is handle:
        result = assume(result, result.type, slot)
    handle.term = result.term
    return handle


def _assign(handle: Value, result: Value) -> Value:
    if not may_be_equal(handle.type.shape, result.type.shape) or (
        result.dtype != handle.dtype and category(result.dtype) > category(handle.dtype)
    ):
        raise BuildError(f"In place, a result of {result.type} does not fit into {handle.type}.")
    return _repoint(handle, to(result, handle.dtype))


def _form(
    function: Callable[Concatenate[Value, Arguments], Value],
    store: Callable[[Value, Value], Value] = _assign,
) -> Callable[Concatenate[Any, Arguments], Value]:
    def method(self: Any, /, *arguments: Arguments.args, **keywords: Arguments.kwargs) -> Value:
        return store(self, function(self, *arguments, **keywords))

    method.__doc__ = f"`{function.__name__}`, in place."
    return method


def _is_stored_parameter(value: Value) -> bool:
    term = value.term
    return term.slot.owner is value and term.origin is Origin.INITIALIZER and term.type.is_float


def _renew(handle: Value, draw: Callable[[np.random.Generator, Any], Array], seed: Any) -> Value:
    """Initialises a parameter now, so that it stays a weight that the file stores.

    Without a seed, its name and old contents choose the draws, so that a program repeats itself.
    """
    old = handle.term
    assert old.stored is not None
    if seed is None and old.name:
        seed = [zlib.crc32(old.name.encode()), zlib.crc32(old.stored.tobytes())]
    generator = np.random.default_rng(next(_unnamed_draws) if seed is None else seed)
    new = parameter(np.asarray(draw(generator, handle.shape), handle.dtype))
    handle.term = replace(new.term, name=old.name, slot=old.slot)
    return handle


@value_methods
class InPlaceMethods:
    """The methods that end in an underscore, augmented assignment, and item assignment."""

    leaky_relu_ = _form(activation.leaky_relu)
    relu_ = _form(activation.relu)
    sigmoid_ = _form(activation.sigmoid)
    silu_ = _form(activation.silu)

    abs_ = absolute_ = _form(arithmetic.abs)
    add_ = __iadd__ = _form(arithmetic.add)
    ceil_ = _form(arithmetic.ceil)
    clamp_ = clip_ = _form(arithmetic.clamp)
    copysign_ = _form(arithmetic.copysign)
    div_ = divide_ = __itruediv__ = _form(arithmetic.div)
    floor_ = _form(arithmetic.floor)
    floor_divide_ = __ifloordiv__ = _form(arithmetic.floor_divide)
    frac_ = _form(arithmetic.frac)
    mul_ = multiply_ = __imul__ = _form(arithmetic.mul)
    neg_ = negative_ = _form(arithmetic.neg)
    pow_ = __ipow__ = _form(arithmetic.pow)
    reciprocal_ = _form(arithmetic.reciprocal)
    remainder_ = __imod__ = _form(arithmetic.remainder)
    round_ = _form(arithmetic.round)
    sign_ = _form(arithmetic.sign)
    square_ = _form(arithmetic.square)
    sub_ = subtract_ = __isub__ = _form(arithmetic.sub)
    trunc_ = fix_ = _form(arithmetic.trunc)

    eq_ = _form(comparison.eq)
    ge_ = greater_equal_ = _form(comparison.ge)
    gt_ = greater_ = _form(comparison.gt)
    le_ = less_equal_ = _form(comparison.le)
    logical_and_ = _form(comparison.logical_and)
    logical_not_ = _form(comparison.logical_not)
    logical_or_ = _form(comparison.logical_or)
    lt_ = less_ = _form(comparison.lt)
    masked_fill_ = _form(comparison.masked_fill)
    ne_ = not_equal_ = _form(comparison.ne)
    __iand__ = _form(comparison.bitwise_and)
    __ior__ = _form(comparison.bitwise_or)
    __ixor__ = _form(comparison.bitwise_xor)

    exp_ = _form(exponential.exp)
    exp2_ = _form(exponential.exp2)
    expm1_ = _form(exponential.expm1)
    hypot_ = _form(exponential.hypot)
    ldexp_ = _form(exponential.ldexp)
    log_ = _form(exponential.log)
    log10_ = _form(exponential.log10)
    log1p_ = _form(exponential.log1p)
    log2_ = _form(exponential.log2)
    rsqrt_ = _form(exponential.rsqrt)
    sqrt_ = _form(exponential.sqrt)
    xlogy_ = _form(exponential.xlogy)

    index_add_ = _form(scattering.index_add)
    index_copy_ = _form(scattering.index_copy)
    index_fill_ = _form(scattering.index_fill)
    masked_scatter_ = _form(scattering.masked_scatter)
    scatter_ = _form(scattering.scatter)
    scatter_add_ = _form(scattering.scatter_add)
    scatter_reduce_ = _form(scattering.scatter_reduce)

    cumprod_ = _form(reduction.cumprod)
    cumsum_ = _form(reduction.cumsum)

    digamma_ = _form(special.digamma)
    erf_ = _form(special.erf)
    lgamma_ = _form(special.lgamma)

    acos_ = arccos_ = _form(trigonometry.acos)
    acosh_ = arccosh_ = _form(trigonometry.acosh)
    asin_ = arcsin_ = _form(trigonometry.asin)
    asinh_ = arcsinh_ = _form(trigonometry.asinh)
    atan_ = arctan_ = _form(trigonometry.atan)
    atan2_ = arctan2_ = _form(trigonometry.atan2)
    atanh_ = arctanh_ = _form(trigonometry.atanh)
    cos_ = _form(trigonometry.cos)
    cosh_ = _form(trigonometry.cosh)
    deg2rad_ = _form(trigonometry.deg2rad)
    rad2deg_ = _form(trigonometry.rad2deg)
    sin_ = _form(trigonometry.sin)
    sinc_ = _form(trigonometry.sinc)
    sinh_ = _form(trigonometry.sinh)
    tan_ = _form(trigonometry.tan)
    tanh_ = _form(trigonometry.tanh)

    tril_ = _form(shape.tril)
    triu_ = _form(shape.triu)

    squeeze_ = _form(shape.squeeze, _repoint)
    t_ = _form(shape.t, _repoint)
    transpose_ = _form(shape.transpose, _repoint)
    unsqueeze_ = _form(shape.unsqueeze, _repoint)

    def __setitem__(self: Any, key: Any, value: Operand) -> None:
        _assign(self, indexing.with_item(self, key, value))

    def copy_(self: Any, src: Operand) -> Value:
        """Takes the elements of `src`. A parameter stores an array as its new weights."""
        (new,) = promote(src, dtype=self.dtype)
        spread = shape.expand_as(new, self)
        array = None if isinstance(src, Value) else new.term.stored
        if _is_stored_parameter(self) and isinstance(array, np.ndarray):
            return _renew(self, lambda _, size: np.broadcast_to(array, size), 0)
        is_whole = new.type.shape is not None and new.type.shape == self.type.shape
        return _assign(self, new if is_whole else spread)

    def fill_(self: Any, value: Operand) -> Value:
        """Sets every element to `value`."""
        if as_value(value).type.shape != ():
            raise BuildError(f"fill_ takes one number, not {as_value(value).type}. Use copy_.")
        return InPlaceMethods.copy_(self, value)

    def zero_(self: Any) -> Value:
        """Sets every element to 0."""
        return InPlaceMethods.copy_(self, 0)

    def uniform_(
        self: Any, a: float = 0, b: float = 1, *, seed: int | None = None, **bounds: float
    ) -> Value:
        """Fills with uniform draws from `a` to `b`, which PyTorch's method calls `from` and `to`:
        once for a parameter, else in every run."""
        a, b = bounds.pop("from", a), bounds.pop("to", b)
        if bounds:
            raise BuildError(f"uniform_ takes a, b, from, to and seed, not {listing(bounds)}.")
        if a > b:
            raise BuildError(f"uniform_ needs a <= b, but got {a} and {b}.")
        if _is_stored_parameter(self):
            return _renew(self, lambda generator, size: generator.uniform(a, b, size), seed)
        return _assign(self, a + (b - a) * random.rand_like(self, seed=seed))

    def normal_(self: Any, mean: float = 0, std: float = 1, *, seed: int | None = None) -> Value:
        """Fills with normal draws: once for a parameter, else in every run."""
        if std < 0:
            raise BuildError(f"normal_ needs std >= 0, but got {std}.")
        if _is_stored_parameter(self):
            return _renew(self, lambda generator, size: generator.normal(mean, std, size), seed)
        return _assign(self, mean + std * random.randn_like(self, seed=seed))

    def detach_(self: Any) -> Value:
        """`detach`, in place."""
        handle: Value = self
        handle.term = marks.detach(handle).term
        return handle
