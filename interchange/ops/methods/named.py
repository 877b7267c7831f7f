"""The tensor functions as methods and properties of Value."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from typing import Any

from numpy.typing import DTypeLike

from interchange.builder import marks, op
from interchange.builder.leaves import as_value
from interchange.builder.methods import value_methods
from interchange.builder.value import Operand, Value
from interchange.ops import (
    activation,
    complex_pairs,
    convolution,
    creation,
    dropouts,
    indexing,
    linear_algebra,
    losses,
    normalization,
    padding,
    patches,
    pooling,
    promotion,
    random,
    reduction,
    repetition,
    resize,
    sampling,
    scattering,
    shape,
    signal,
    sorting,
)
from interchange.ops.elementwise import arithmetic, comparison, exponential, special, trigonometry


def _conversion(dtype: DTypeLike) -> Callable[[Any], Value]:
    return lambda self: promotion.to(self, dtype)


@value_methods
class NamedMethods:
    """Each function that starts with one tensor, and what PyTorch has only as a method."""

    celu = activation.celu
    elu = activation.elu
    gelu = activation.gelu
    glu = activation.glu
    hardshrink = activation.hardshrink
    hardsigmoid = activation.hardsigmoid
    hardswish = activation.hardswish
    hardtanh = activation.hardtanh
    leaky_relu = activation.leaky_relu
    log_softmax = activation.log_softmax
    logsigmoid = activation.logsigmoid
    mish = activation.mish
    prelu = activation.prelu
    relu = activation.relu
    relu6 = activation.relu6
    rrelu = activation.rrelu
    selu = activation.selu
    sigmoid = activation.sigmoid
    silu = activation.silu
    softmax = activation.softmax
    softmin = activation.softmin
    softplus = activation.softplus
    softshrink = activation.softshrink
    softsign = activation.softsign
    tanhshrink = activation.tanhshrink
    threshold = activation.threshold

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
    conv3d = convolution.conv3d
    conv_transpose1d = convolution.conv_transpose1d
    conv_transpose2d = convolution.conv_transpose2d
    conv_transpose3d = convolution.conv_transpose3d

    one_hot = creation.one_hot

    exp = exponential.exp
    exp2 = exponential.exp2
    expm1 = exponential.expm1
    hypot = exponential.hypot
    ldexp = exponential.ldexp
    log = exponential.log
    log10 = exponential.log10
    log1p = exponential.log1p
    log2 = exponential.log2
    logaddexp = exponential.logaddexp
    logaddexp2 = exponential.logaddexp2
    rsqrt = exponential.rsqrt
    sqrt = exponential.sqrt
    xlogy = exponential.xlogy

    embedding = indexing.embedding
    gather = indexing.gather
    index_select = indexing.index_select

    bmm = linear_algebra.bmm
    cholesky = linear_algebra.cholesky
    linear = linear_algebra.linear
    matmul = linear_algebra.matmul
    mm = linear_algebra.mm
    outer = linear_algebra.outer
    solve_triangular = linear_algebra.solve_triangular

    complex = complex_pairs.complex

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
    cumprod = reduction.cumprod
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

    chunk = shape.chunk
    contiguous = shape.contiguous
    expand = shape.expand
    expand_as = shape.expand_as
    flatten = shape.flatten
    flip = shape.flip
    movedim = shape.movedim
    numel = shape.numel
    permute = shape.permute
    reshape = view = shape.reshape
    reshape_as = view_as = shape.reshape_as
    split = shape.split
    squeeze = shape.squeeze
    t = shape.t
    tile = shape.tile
    transpose = shape.transpose
    tril = shape.tril
    triu = shape.triu
    unbind = shape.unbind
    unflatten = shape.unflatten
    unsqueeze = shape.unsqueeze

    alpha_dropout = dropouts.alpha_dropout
    dropout = dropouts.dropout
    dropout1d = dropouts.dropout1d
    dropout2d = dropouts.dropout2d
    dropout3d = dropouts.dropout3d
    feature_alpha_dropout = dropouts.feature_alpha_dropout

    binary_cross_entropy = losses.binary_cross_entropy
    binary_cross_entropy_with_logits = losses.binary_cross_entropy_with_logits
    cross_entropy = losses.cross_entropy
    huber_loss = losses.huber_loss
    kl_div = losses.kl_div
    l1_loss = losses.l1_loss
    mse_loss = losses.mse_loss
    nll_loss = losses.nll_loss
    smooth_l1_loss = losses.smooth_l1_loss

    batch_norm = normalization.batch_norm
    group_norm = normalization.group_norm
    instance_norm = normalization.instance_norm
    layer_norm = normalization.layer_norm
    local_response_norm = normalization.local_response_norm
    normalize = normalization.normalize
    rms_norm = normalization.rms_norm

    fold = patches.fold
    unfold = patches.windows

    adaptive_avg_pool1d = pooling.adaptive_avg_pool1d
    adaptive_avg_pool2d = pooling.adaptive_avg_pool2d
    adaptive_avg_pool3d = pooling.adaptive_avg_pool3d
    adaptive_max_pool1d = pooling.adaptive_max_pool1d
    adaptive_max_pool2d = pooling.adaptive_max_pool2d
    adaptive_max_pool3d = pooling.adaptive_max_pool3d
    avg_pool1d = pooling.avg_pool1d
    avg_pool2d = pooling.avg_pool2d
    avg_pool3d = pooling.avg_pool3d
    lp_pool1d = pooling.lp_pool1d
    lp_pool2d = pooling.lp_pool2d
    lp_pool3d = pooling.lp_pool3d
    max_pool1d = pooling.max_pool1d
    max_pool2d = pooling.max_pool2d
    max_pool3d = pooling.max_pool3d
    max_unpool1d = pooling.max_unpool1d
    max_unpool2d = pooling.max_unpool2d
    max_unpool3d = pooling.max_unpool3d

    repeat = repetition.repeat
    repeat_interleave = repetition.repeat_interleave
    roll = repetition.roll

    interpolate = resize.interpolate
    pixel_shuffle = resize.pixel_shuffle
    pixel_unshuffle = resize.pixel_unshuffle

    grid_sample = sampling.grid_sample

    index_add = scattering.index_add
    index_copy = scattering.index_copy
    index_fill = scattering.index_fill
    masked_scatter = scattering.masked_scatter
    scatter = scattering.scatter
    scatter_add = scattering.scatter_add
    scatter_reduce = scattering.scatter_reduce

    argsort = sorting.argsort
    sort = sorting.sort
    topk = sorting.topk

    pad = padding.pad

    istft = signal.istft
    stft = signal.stft

    betainc = special.betainc
    digamma = special.digamma
    erf = special.erf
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

    detach = marks.detach
    size = shape.size
    to = promotion.to
    bool = _conversion("bool")
    double = _conversion("float64")
    float = _conversion("float32")
    half = _conversion("float16")
    int = _conversion("int32")
    long = _conversion("int64")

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
        return complex_pairs.real(self)

    @property
    def imag(self: Any) -> Value:
        """The imaginary parts of the pairs along the last dimension."""
        return complex_pairs.imag(self)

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
