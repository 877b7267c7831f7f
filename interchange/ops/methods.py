"""The tensor functions as methods and operators of Value."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Iterator, Sequence
from numbers import Number
from typing import Any

from numpy.typing import DTypeLike

from interchange import op
from interchange.builder import marks
from interchange.builder.leaves import as_value
from interchange.builder.value import Operand, Value
from interchange.errors import BuildError
from interchange.ops import (
    activation,
    arithmetic,
    comparison,
    convolution,
    creation,
    elementwise,
    indexing,
    linear_algebra,
    pairs,
    parameters,
    promotion,
    random,
    reduction,
    shape,
    special,
    trigonometry,
)
from interchange.ops.in_place import InPlaceMethods


def _reflected(function: Callable[[Operand, Operand], Value]) -> Callable[[Any, Operand], Value]:
    return lambda self, other: function(other, self)


def _equality(function: Callable[[Operand, Operand], Value]) -> Callable[[Any, Any], Any]:
    def compare(self: Any, other: Any) -> Any:
        is_operand = hasattr(other, "__array__") or isinstance(other, Number | Sequence)
        return function(self, other) if is_operand else NotImplemented

    return compare


def _conversion(dtype: DTypeLike) -> Callable[[Any], Value]:
    return lambda self: promotion.to(self, dtype)


class TensorMethods(InPlaceMethods):
    """The base of Value for type checkers. At run time its members are copied onto Value."""

    leaky_relu = activation.leaky_relu
    log_softmax = activation.log_softmax
    relu = activation.relu
    sigmoid = activation.sigmoid
    silu = activation.silu
    softmax = activation.softmax

    abs = absolute = arithmetic.abs
    add = arithmetic.add
    ceil = arithmetic.ceil
    clamp = clip = arithmetic.clamp
    copysign = arithmetic.copysign
    div = divide = arithmetic.div
    floor = arithmetic.floor
    floor_divide = arithmetic.floor_divide
    frac = arithmetic.frac
    maximum = arithmetic.maximum
    minimum = arithmetic.minimum
    mul = multiply = arithmetic.mul
    neg = negative = arithmetic.neg
    positive = arithmetic.positive
    pow = arithmetic.pow
    reciprocal = arithmetic.reciprocal
    remainder = arithmetic.remainder
    round = arithmetic.round
    sign = arithmetic.sign
    square = arithmetic.square
    squared_difference = arithmetic.squared_difference
    sub = subtract = arithmetic.sub
    trunc = fix = arithmetic.trunc

    eq = comparison.eq
    ge = greater_equal = comparison.ge
    gt = greater = comparison.gt
    isinf = comparison.isinf
    isnan = comparison.isnan
    le = less_equal = comparison.le
    logical_and = comparison.logical_and
    logical_not = comparison.logical_not
    logical_or = comparison.logical_or
    lt = less = comparison.lt
    masked_fill = comparison.masked_fill
    ne = not_equal = comparison.ne

    conv1d = convolution.conv1d
    conv2d = convolution.conv2d

    tril = creation.tril
    triu = creation.triu

    exp = elementwise.exp
    exp2 = elementwise.exp2
    expm1 = elementwise.expm1
    hypot = elementwise.hypot
    ldexp = elementwise.ldexp
    log = elementwise.log
    log10 = elementwise.log10
    log1p = elementwise.log1p
    log2 = elementwise.log2
    logaddexp = elementwise.logaddexp
    logaddexp2 = elementwise.logaddexp2
    rsqrt = elementwise.rsqrt
    sqrt = elementwise.sqrt
    xlogy = elementwise.xlogy

    embedding = indexing.embedding
    gather = indexing.gather
    one_hot = indexing.one_hot

    cholesky = linear_algebra.cholesky
    linear = linear_algebra.linear
    matmul = linear_algebra.matmul
    mm = linear_algebra.mm
    solve_triangular = linear_algebra.solve_triangular

    complex = pairs.complex

    dirichlet = random.dirichlet
    gamma = random.gamma
    multinomial = random.multinomial
    normal = random.normal
    uniform = random.uniform

    all = reduction.all
    amax = reduction.amax
    amin = reduction.amin
    any = reduction.any
    argmax = reduction.argmax
    argmin = reduction.argmin
    count_nonzero = reduction.count_nonzero
    cumsum = reduction.cumsum
    logsumexp = reduction.logsumexp
    max = reduction.max
    mean = reduction.mean
    min = reduction.min
    norm = reduction.norm
    prod = reduction.prod
    reduce_all = reduction.reduce_all
    reduce_any = reduction.reduce_any
    reduce_logsumexp = reduction.reduce_logsumexp
    reduce_max = reduction.reduce_max
    reduce_mean = reduction.reduce_mean
    reduce_min = reduction.reduce_min
    reduce_prod = reduction.reduce_prod
    reduce_sum = reduction.reduce_sum
    std = reduction.std
    sum = reduction.sum
    var = reduction.var

    expand = shape.expand
    expand_as = shape.expand_as
    flatten = shape.flatten
    flip = shape.flip
    numel = shape.numel
    permute = shape.permute
    reshape = view = shape.reshape
    reshape_as = view_as = shape.reshape_as
    split = shape.split
    squeeze = shape.squeeze
    t = shape.t
    tile = shape.tile
    transpose = shape.transpose
    unsqueeze = shape.unsqueeze

    betainc = special.betainc
    digamma = special.digamma
    lgamma = special.lgamma
    zeta = special.zeta

    acos = arccos = trigonometry.acos
    acosh = arccosh = trigonometry.acosh
    asin = arcsin = trigonometry.asin
    asinh = arcsinh = trigonometry.asinh
    atan = arctan = trigonometry.atan
    atan2 = arctan2 = trigonometry.atan2
    atanh = arctanh = trigonometry.atanh
    cos = trigonometry.cos
    cosh = trigonometry.cosh
    deg2rad = trigonometry.deg2rad
    rad2deg = trigonometry.rad2deg
    sin = trigonometry.sin
    sinc = trigonometry.sinc
    sinh = trigonometry.sinh
    tan = trigonometry.tan
    tanh = trigonometry.tanh

    backward = parameters.backward
    detach = marks.detach
    requires_grad_ = parameters.set_requires_grad
    size = shape.size
    to = promotion.to
    bool = _conversion("bool")
    double = _conversion("float64")
    float = _conversion("float32")
    half = _conversion("float16")
    int = _conversion("int32")
    long = _conversion("int64")

    __abs__ = arithmetic.abs
    __add__ = arithmetic.add
    __and__ = comparison.bitwise_and
    __eq__ = _equality(comparison.eq)
    __floordiv__ = arithmetic.floor_divide
    __ge__ = comparison.ge
    __getitem__ = indexing.getitem
    __gt__ = comparison.gt
    __invert__ = comparison.bitwise_not
    __le__ = comparison.le
    __lt__ = comparison.lt
    __matmul__ = linear_algebra.matmul
    __mod__ = arithmetic.remainder
    __mul__ = arithmetic.mul
    __ne__ = _equality(comparison.ne)
    __neg__ = arithmetic.neg
    __or__ = comparison.bitwise_or
    __pos__ = arithmetic.positive
    __pow__ = arithmetic.pow
    __sub__ = arithmetic.sub
    __truediv__ = arithmetic.div
    __xor__ = comparison.bitwise_xor
    __radd__ = _reflected(arithmetic.add)
    __rand__ = _reflected(comparison.bitwise_and)
    __rfloordiv__ = _reflected(arithmetic.floor_divide)
    __rmatmul__ = _reflected(linear_algebra.matmul)
    __rmod__ = _reflected(arithmetic.remainder)
    __rmul__ = _reflected(arithmetic.mul)
    __ror__ = _reflected(comparison.bitwise_or)
    __rpow__ = _reflected(arithmetic.pow)
    __rsub__ = _reflected(arithmetic.sub)
    __rtruediv__ = _reflected(arithmetic.div)
    __rxor__ = _reflected(comparison.bitwise_xor)

    @property
    def requires_grad(self: Any) -> builtins.bool:
        """Whether this is a leaf that collects a gradient, or depends on one."""
        return parameters.requires_grad(self)

    @requires_grad.setter
    def requires_grad(self: Any, flag: builtins.bool) -> None:
        parameters.set_requires_grad(self, flag)

    @property
    def grad(self: Any) -> Value | None:
        """The sum of the gradients that `backward` has brought to this leaf, or None."""
        slot = self.term.slot
        return slot.grad if slot else None

    @grad.setter
    def grad(self: Any, gradient: Operand | None) -> None:
        parameters.set_grad(self, gradient)

    @property
    def T(self: Any) -> Value:
        """This value with its dimensions in reverse order."""
        return shape.permute(self, list(range(self.ndim))[::-1])

    @property
    def mT(self: Any) -> Value:
        """This value with its last two dimensions swapped."""
        return shape.transpose(self, -2, -1)

    @property
    def real(self: Any) -> Value:
        """The real parts of the pairs along the last dimension."""
        return pairs.real(self)

    @property
    def imag(self: Any) -> Value:
        """The imaginary parts of the pairs along the last dimension."""
        return pairs.imag(self)

    def dim(self: Any) -> builtins.int:
        """The number of dimensions."""
        return len(self.shape)

    def clone(self: Any) -> Value:
        """Another handle on this value, which in-place forms can repoint on its own."""
        return op.identity(self)

    def where(self: Any, condition: Operand, other: Operand) -> Value:
        """This value where `condition` holds, and `other` elsewhere."""
        return comparison.where(condition, self, other)

    def type_as(self: Any, other: Operand) -> Value:
        """This value in the element type of `other`."""
        return promotion.to(self, as_value(other).dtype)

    def __len__(self: Any) -> builtins.int:
        if not self.shape or not isinstance(length := self.shape[0], builtins.int):
            raise BuildError(f"{self!r} has no fixed length. Use `.size(0)`, or `scan` over it.")
        return length

    def __iter__(self: Any) -> Iterator[Value]:
        return (self[index] for index in range(len(self)))


for _name, _member in (vars(InPlaceMethods) | vars(TensorMethods)).items():
    if callable(_member) or isinstance(_member, property):
        setattr(Value, _name, _member)
