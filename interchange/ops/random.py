"""Random draws, made anew in every run.

A `seed` fixes the stream of draws on one backend. Backends differ in their generators.
"""

import zlib
from collections.abc import Callable

from numpy.typing import DTypeLike

from interchange.builder import op
from interchange.builder.leaves import as_dtype, as_value
from interchange.builder.marks import detach
from interchange.builder.sizes import as_shape, filled, shape_of
from interchange.builder.value import Operand, Value
from interchange.errors import BuildError
from interchange.ops.arguments import Sizes, integer
from interchange.ops.creation import shape_from, zeros_like
from interchange.ops.custom_gradients import custom_gradient
from interchange.ops.elementwise.special import digamma
from interchange.ops.promotion import FLOAT32, FLOAT64, INT64, float_type, floats, promote, to
from interchange.ops.shape import expand
from interchange.tensors import FLOAT_TYPES, HALF_TYPES

__all__ = [
    "dirichlet",
    "gamma",
    "multinomial",
    "normal",
    "rand",
    "rand_like",
    "randn",
    "randn_like",
    "uniform",
]

# At least 95% of the candidates for a gamma draw are accepted, so eight all fail once in 1e10.
_CANDIDATES = 8


def _seed(seed: int | None, operator: Callable[..., Value]) -> float | None:
    """A seed as the float32 that ONNX stores, scrambled since onnxruntime's generator is linear."""
    if seed is None:
        return None
    return float(zlib.crc32(f"{operator.__name__} {integer(seed, 'seed')}".encode()) >> 8)


def _draw(
    operator: Callable[..., Value], shape: Value, dtype: DTypeLike, seed: int | None
) -> Value:
    of = as_dtype(dtype)
    if of not in FLOAT_TYPES:
        raise BuildError(f"Only floats can be drawn, not {of}.")
    like = filled(shape, 0, FLOAT32 if of in HALF_TYPES else of)
    return to(operator(like, dtype=like.dtype, seed=_seed(seed, operator)), of)


def rand(
    *sizes: Sizes, size: Sizes = None, dtype: DTypeLike = "float32", seed: int | None = None
) -> Value:
    """Uniform draws from 0 to 1."""
    return _draw(op.random_uniform_like, shape_from("rand", sizes, size), dtype, seed)


def randn(
    *sizes: Sizes, size: Sizes = None, dtype: DTypeLike = "float32", seed: int | None = None
) -> Value:
    """Draws from the standard normal distribution."""
    return _draw(op.random_normal_like, shape_from("randn", sizes, size), dtype, seed)


def rand_like(input: Operand, *, seed: int | None = None) -> Value:
    """`rand` in the shape and type of `input`."""
    x = as_value(input)
    return rand(shape_of(x), dtype=x.dtype, seed=seed)


def randn_like(input: Operand, *, seed: int | None = None) -> Value:
    """`randn` in the shape and type of `input`."""
    x = as_value(input)
    return randn(shape_of(x), dtype=x.dtype, seed=seed)


def _spread_over(size: Sizes, a: Value, b: Value) -> Value:
    """The shape of the draws: `size` if it is given, else that of the parameters together."""
    if size is None:
        return shape_of(a + b)
    expand(a + b, size)  # Only to check that they fit.
    return shape_from("A sample", [size])


def uniform(
    low: Operand = 0.0, high: Operand = 1.0, size: Sizes = None, *, seed: int | None = None
) -> Value:
    """Uniform draws from `low` to `high`, which both get a gradient."""
    if isinstance(low, int | float) and isinstance(high, int | float) and low > high:
        raise BuildError(f"uniform needs low <= high, but got {low} and {high}.")
    a, b = floats(low, high)
    return a + (b - a) * rand(_spread_over(size, a, b), dtype=a.dtype, seed=seed)


def normal(
    mean: Operand = 0.0, std: Operand = 1.0, size: Sizes = None, *, seed: int | None = None
) -> Value:
    """Normal draws, as `mean + std * randn`, so that both get a gradient."""
    if isinstance(std, int | float) and std < 0:
        raise BuildError(f"normal needs std >= 0, but got {std}.")
    a, b = floats(mean, std)
    return a + b * randn(_spread_over(size, a, b), dtype=a.dtype, seed=seed)


def multinomial(
    input: Operand, num_samples: int, replacement: bool = False, *, seed: int | None = None
) -> Value:
    """int64 indices into the last dimension, drawn in proportion to the weights in `input`."""
    (weights,) = floats(input)
    count = integer(num_samples, "num_samples")
    classes = weights.size(-1)
    if count < 1 or (not replacement and isinstance(classes, int) and count > classes):
        how = "with" if replacement else "without"
        raise BuildError(f"Cannot draw {count} samples from {weights.type} {how} replacement.")
    if not replacement:
        # Each class waits an exponential time at its own rate, and the first to finish win.
        waits = -op.log(1 - rand(shape_of(weights), dtype=FLOAT64, seed=seed))
        return op.top_k(to(weights, FLOAT64) / op.max(waits, 1e-300), [count])[1]
    logits = op.flatten(to(weights.log(), FLOAT32), axis=weights.ndim - 1)
    draws = op.multinomial(logits, dtype=INT64, sample_size=count, seed=_seed(seed, op.multinomial))
    return draws.reshape(*weights.size()[:-1], count)


def gamma(
    concentration: Operand, rate: Operand = 1.0, size: Sizes = None, *, seed: int | None = None
) -> Value:
    """Draws from the gamma distribution, with the gradients of PyTorch's `rsample`."""
    _check_positive(concentration, rate)
    a, b = promote(concentration, rate, dtype=FLOAT64)
    draws = op.exp(_log_gamma_draws(op.expand(a, _spread_over(size, a, b)), seed=seed)) / b
    return to(draws, float_type(concentration, rate))


def dirichlet(concentration: Operand, size: Sizes = None, *, seed: int | None = None) -> Value:
    """Draws that sum to 1 along the last dimension. `size` gives the dimensions before it."""
    (a,) = promote(concentration, dtype=FLOAT64)
    if a.type.shape == ():
        raise BuildError(f"dirichlet needs a concentration for each class, not {a.type}.")
    if size is not None:
        a = op.expand(a, as_shape([shape_from("dirichlet", [size]), a.size(-1)]))
    # Logarithms keep small concentrations from making 0 / 0.
    return to(_log_gamma_draws(a, seed=seed).softmax(-1), float_type(concentration))


def _check_positive(*parameters: Operand) -> None:
    if any(isinstance(number, int | float) and number <= 0 for number in parameters):
        raise BuildError(f"gamma needs a positive concentration and rate, but got {parameters}.")


@custom_gradient
def _log_gamma_draws(a: Value, *, seed: int | None) -> tuple[Value, Callable[[Value], Value]]:
    """Marsaglia and Tsang's method for `a + 1`, then a uniform's power to step down to `a`."""
    d = a + 2 / 3
    normals = randn(_CANDIDATES, shape_of(a), dtype=FLOAT64, seed=seed)
    logs = op.log(1 - rand(_CANDIDATES + 1, shape_of(a), dtype=FLOAT64, seed=seed))
    cubes = op.max(1 + normals / op.sqrt(9 * d), 1e-100) ** 3
    accepted = logs[1:] < 0.5 * normals * normals + d * (1 - cubes + op.log(cubes))
    chosen = op.gather_elements(cubes, accepted.argmax(0)[None])[0]
    result = op.where(a > 0, op.log(d * chosen) + logs[0] / a, float("nan"))
    return result, lambda g: g * _log_gamma_slope(a, result)


def _log_gamma_slope(a: Value, log_x: Value) -> Value:
    """How the logarithm of a draw moves with `a` while its quantile stays, from the power series
    of the distribution function."""
    x = op.exp(log_x)
    needed = op.where(x < 1e12, op.max(x - a, 0) + 9 * op.sqrt(x), 0)
    count = to(op.max(detach(needed).amax(), 0), INT64) + 20

    def add_term(index: Value, going: Value, total: Value, term: Value, gap: Value) -> list[Value]:
        following = a + (index + 1)
        return [going, total + term * gap, term * x / following, gap + 1 / following]

    return op.loop(count, True, zeros_like(a), 1 / a, digamma(a + 1) - log_x, body=add_term)[0]
