"""Gradients of arithmetic on each element."""

from collections.abc import Callable, Sequence

from interchange.autodiff.cotangents import summed_to
from interchange.autodiff.dtypes import converted
from interchange.autodiff.masking import guarded, nonzero, only_where
from interchange.autodiff.registry import Gradient, Gradients, discrete, vjp
from interchange.autodiff.singularities import is_magnitude
from interchange.builder import op
from interchange.builder.expression import Term
from interchange.builder.known_values import exact_value
from interchange.builder.value import Value

discrete("Ceil", "Floor", "Round", "Sign")


@vjp("Add", "Sum", broadcasts=True)
def add(g: Value, y: Value, *terms: Value) -> Gradients:
    return [g] * len(terms)


@vjp("Mean", broadcasts=True)
def mean(g: Value, y: Value, *terms: Value) -> Gradients:
    return [g / len(terms)] * len(terms)


@vjp("Sub")
def sub(g: Value, y: Value, a: Value, b: Value) -> Gradients:
    # Summing first leaves less to negate.
    return lambda: summed_to(a, g, y, [b]), lambda: -summed_to(b, g, y, [a])


@vjp("Neg")
def neg(g: Value, y: Value, x: Value) -> Gradients:
    return -g


@vjp("Mul", broadcasts=True, pointwise=True)
def mul(g: Value, y: Value, a: Value, b: Value) -> Gradients:
    return lambda: g * b, lambda: g * a


@vjp("Div")
def div(g: Value, y: Value, a: Value, b: Value, *, masked: bool) -> Gradients:
    # As for Sub, the rule itself sums, so as to negate afterwards. The guard must come first.
    def summed(x: Value, product: Value) -> Value:
        return summed_to(x, guarded(product, g) if masked else product, y, [a, b])

    share = g / b
    return lambda: summed(a, share), lambda: -summed(b, share * y)


@vjp("Mod", broadcasts=True, pointwise=True)
def mod(g: Value, y: Value, a: Value, b: Value, **_: int) -> Gradients:
    # y = a - n * b for a whole n, whichever way the node rounds it.
    return g, lambda: g * op.round((y - a) / b)


@vjp("Reciprocal", pointwise=True)
def reciprocal(g: Value, y: Value, x: Value) -> Gradients:
    return -g * y * y


@vjp("Abs", pointwise=True)
def absolute(g: Value, y: Value, x: Value) -> Gradients:
    return g * op.sign(x)


@vjp("Pow", broadcasts=True, pointwise=True)
def power(
    g: Value, y: Value, x: Value, exponent: Value, *, needed: tuple[bool, ...], unexpanded_g: Value
) -> Gradients:
    if not needed[1] and _is_two(exponent.term):
        # Behind a sum or a mean, as in a variance, there is less to double in `g` than in `x`.
        is_smaller = unexpanded_g.term is not g.term and exponent.type.shape == ()
        return (unexpanded_g + unexpanded_g) * x if is_smaller else g * (x + x)
    e = converted(exponent, x.dtype)

    def of_base() -> Value:
        base, factor, known = x, e, exact_value(exponent.term)
        if known is None or (known < 1).any():
            # The slope at 0 is 0 for the exponent 0, and for any root of a magnitude.
            is_flat = (e < 1 if is_magnitude(x.term) else op.equal(e, 0)) & op.equal(x, 0)
            base, factor = op.where(is_flat, 1, x), op.where(is_flat, 0, e)
        return guarded(g * (factor * op.pow(base, e - 1)), g)

    def of_exponent() -> Value:
        return converted(guarded(g * y * op.log(nonzero(x)), g), exponent.dtype)

    return of_base, of_exponent


@vjp("Sqrt")
def square_root(g: Value, y: Value, x: Value) -> Gradients:
    if is_magnitude(x.term):
        return guarded(only_where(~op.equal(y, 0), g) / nonzero(y + y), g)
    return guarded(g / (y + y), g)


def _is_two(term: Term | None) -> bool:
    value = exact_value(term)
    return value is not None and value.size == 1 and value.item() == 2


@vjp("Exp", pointwise=True)
def exp(g: Value, y: Value, x: Value) -> Gradients:
    return g * y


@vjp("Expm1", pointwise=True)
def expm1(g: Value, y: Value, x: Value) -> Gradients:
    return g * op.exp(x)


@vjp("Log")
def log(g: Value, y: Value, x: Value) -> Gradients:
    return guarded(g / x, g)


@vjp("Log1p")
def log1p(g: Value, y: Value, x: Value) -> Gradients:
    return guarded(g / (x + 1), g)


@vjp("Sin", pointwise=True)
def sin(g: Value, y: Value, x: Value) -> Gradients:
    return g * op.cos(x)


@vjp("Cos", pointwise=True)
def cos(g: Value, y: Value, x: Value) -> Gradients:
    return -g * op.sin(x)


@vjp("Tan", pointwise=True)
def tan(g: Value, y: Value, x: Value) -> Gradients:
    return g * (1 + y * y)


@vjp("Sinh", pointwise=True)
def sinh(g: Value, y: Value, x: Value) -> Gradients:
    return g * op.cosh(x)


@vjp("Cosh", pointwise=True)
def cosh(g: Value, y: Value, x: Value) -> Gradients:
    return g * op.sinh(x)


@vjp("Tanh", pointwise=True)
def tanh(g: Value, y: Value, x: Value) -> Gradients:
    return g * (1 - y * y)


@vjp("Asin")
def asin(g: Value, y: Value, x: Value) -> Gradients:
    return guarded(g / op.sqrt((1 - x) * (1 + x)), g)


@vjp("Acos")
def acos(g: Value, y: Value, x: Value) -> Gradients:
    return asin(-g, y, x)


@vjp("Atan", pointwise=True)
def atan(g: Value, y: Value, x: Value) -> Gradients:
    return g / (1 + x * x)


@vjp("Atan2", broadcasts=True, pointwise=True)
def atan2(g: Value, y: Value, rise: Value, run: Value) -> Gradients:
    """For the Atan of a Div, which has a slope where the quotient is infinite; see `idioms`."""
    # Scaled, so that the squares neither overflow nor vanish. At the origin the slopes are 0.
    scale = nonzero(op.max(op.abs(rise), op.abs(run)))
    u, v = run / scale, rise / scale
    share = g / nonzero(u * u + v * v)
    return share * u / scale, lambda: -share * v / scale


@vjp("Asinh", pointwise=True)
def asinh(g: Value, y: Value, x: Value) -> Gradients:
    return g / op.sqrt(x * x + 1)


@vjp("Acosh")
def acosh(g: Value, y: Value, x: Value) -> Gradients:
    return guarded(g / op.sqrt((x - 1) * (x + 1)), g)


@vjp("Atanh")
def atanh(g: Value, y: Value, x: Value) -> Gradients:
    return guarded(g / ((1 - x) * (1 + x)), g)


@vjp("Max", broadcasts=True)
def maximum(g: Value, y: Value, *operands: Value) -> Gradients:
    return _to_first_winner(g, operands, op.max, op.less)


@vjp("Min", broadcasts=True)
def minimum(g: Value, y: Value, *operands: Value) -> Gradients:
    return _to_first_winner(g, operands, op.min, op.greater)


def _to_first_winner(
    g: Value, operands: Sequence[Value], best: Callable[..., Value], loses: Callable[..., Value]
) -> Gradients:
    shares: list[Gradient] = []
    for index, x in enumerate(operands[:-1], start=1):
        rest = operands[index:]
        is_beaten = loses(x, best(*rest) if len(rest) > 1 else rest[0])
        shares.append(op.where(is_beaten, 0, g))
        g = only_where(is_beaten, g)
    return [*shares, g]


@vjp("Clip", broadcasts=True)
def clip(
    g: Value, y: Value, x: Value, low: Value | None = None, high: Value | None = None
) -> Gradients:
    """An element that lies on a bound keeps its gradient."""
    of_low = of_high = None
    if high is not None:
        is_above = (x if low is None else op.max(x, low)) > high
        g, of_high = op.where(is_above, 0, g), only_where(is_above, g)
    if low is not None:
        is_below = x < low
        g, of_low = op.where(is_below, 0, g), only_where(is_below, g)
    return g, of_low, of_high


@vjp("Where", broadcasts=True)
def where(g: Value, y: Value, condition: Value, a: Value, b: Value) -> Gradients:
    return None, lambda: only_where(condition, g), lambda: op.where(condition, 0, g)
