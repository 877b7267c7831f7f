"""Gradients of activations. At a kink, each takes the slope that PyTorch takes."""

from math import log, pi, sqrt

from interchange.autodiff.dtypes import converted
from interchange.autodiff.masking import only_where
from interchange.autodiff.registry import Gradients, decomposition, discrete, vjp
from interchange.builder import op
from interchange.builder.value import Value

discrete("Hardmax")


@vjp("Relu")
def relu(g: Value, y: Value, x: Value, *, steep: bool) -> Gradients:
    # Reading y lets a runtime fuse the Relu with what gave x. A product is several times faster
    # than Where in onnxruntime, but would not stop an infinity, as in sqrt(relu(x)).
    return only_where(y > 0, g) if steep else g * converted(y > 0, g.dtype)


@vjp("LeakyRelu")
def leaky_relu(g: Value, y: Value, x: Value, *, alpha: float) -> Gradients:
    if 0 < alpha <= 1:
        return g * op.max(converted(y > 0, g.dtype), alpha)
    return op.where(x > 0, g, g * alpha)


@vjp("PRelu", broadcasts=True, pointwise=True)
def prelu(g: Value, y: Value, x: Value, slope: Value) -> Gradients:
    is_positive = x > 0
    return lambda: op.where(is_positive, g, g * slope), lambda: op.where(is_positive, 0, g * x)


@vjp("ThresholdedRelu")
def thresholded_relu(g: Value, y: Value, x: Value, *, alpha: float) -> Gradients:
    return only_where(x > alpha, g)


@vjp("Shrink")
def shrink(g: Value, y: Value, x: Value, *, lambd: float, bias: float) -> Gradients:
    return only_where(op.abs(x) > lambd, g)


@vjp("Elu", "Selu", pointwise=True)
def elu(g: Value, y: Value, x: Value, *, alpha: float, gamma: float = 1.0) -> Gradients:
    return g * op.where(x > 0, gamma, op.exp(op.min(x, 0)) * (alpha * gamma))


@vjp("Celu", pointwise=True)
def celu(g: Value, y: Value, x: Value, *, alpha: float) -> Gradients:
    return g * op.exp(op.min(x, 0) / alpha)


@vjp("Sigmoid", pointwise=True)
def sigmoid(g: Value, y: Value, x: Value) -> Gradients:
    return g * (y * (1 - y))


@vjp("HardSigmoid")
def hard_sigmoid(g: Value, y: Value, x: Value, *, alpha: float, beta: float) -> Gradients:
    return only_where((y > 0) & (y < 1), g * alpha)


@vjp("HardSwish", pointwise=True)
def hard_swish(g: Value, y: Value, x: Value) -> Gradients:
    return only_where(x > -3, op.where(x < 3, g * (x / 3 + 0.5), g))


@vjp("Softplus", pointwise=True)
def softplus(g: Value, y: Value, x: Value) -> Gradients:
    return g * op.sigmoid(x)


@vjp("Softsign", pointwise=True)
def softsign(g: Value, y: Value, x: Value) -> Gradients:
    divisor = op.abs(x) + 1
    return g / (divisor * divisor)


@vjp("Swish", pointwise=True)
def swish(g: Value, y: Value, x: Value, *, alpha: float) -> Gradients:
    gate = op.sigmoid(x * alpha)
    return g * (gate + y * (1 - gate) * alpha)


@vjp("Mish", pointwise=True)
def mish(g: Value, y: Value, x: Value) -> Gradients:
    gate = op.tanh(op.softplus(x))
    return g * (gate + x * (1 - gate * gate) * op.sigmoid(x))


@vjp("Erf", pointwise=True)
def erf(g: Value, y: Value, x: Value) -> Gradients:
    return g * op.exp(log(2 / sqrt(pi)) - x * x)


@vjp("Gelu", pointwise=True)
def gelu(g: Value, y: Value, x: Value, *, approximate: str) -> Gradients:
    if approximate == "tanh":
        square, scale, cubic = x * x, sqrt(2 / pi), 0.044715
        gate = op.tanh(x * (square * (scale * cubic) + scale))
        slope = x * (1 - gate * gate) * (square * (3 * scale * cubic) + scale)
    else:
        u = x * sqrt(0.5)
        gate, slope = op.erf(u), u * op.exp(log(2 / sqrt(pi)) - u * u)
    return g * 0.5 * (gate + slope + 1)  # A runtime folds the half into the product that gives g.


@decomposition("GeGLU")
def geglu(a: Value, b: Value, *, approximate: str) -> Value:
    return op.gelu(a, approximate=approximate) * b


@vjp("Softmax", pointwise=True)
def softmax(g: Value, y: Value, x: Value, *, axis: int) -> Gradients:
    return y * (g - op.reduce_sum(g * y, [axis]))


@vjp("LogSoftmax", pointwise=True)
def log_softmax(g: Value, y: Value, x: Value, *, axis: int) -> Gradients:
    return g - op.exp(y) * op.reduce_sum(g, [axis])
