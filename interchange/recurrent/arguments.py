"""Turns the arguments of a recurrent function into values, or says what is wrong with them."""

from collections.abc import Collection, Mapping
from os import PathLike
from typing import Any

import numpy as np

from interchange.builder import op
from interchange.builder.expression import Origin, current_prefix
from interchange.builder.known_values import exact_value
from interchange.builder.leaves import PARAMETER_MARK, as_value, stored_tensor
from interchange.builder.sizes import Size, as_shape, rank_of, size_of, static_shape
from interchange.builder.types import may_be_equal
from interchange.builder.value import Operand, Value
from interchange.errors import BuildError, suggestion
from interchange.files.arrays import read_arrays
from interchange.tensors import describe_tensor, to_tensor


class Arguments:
    """Checks the arguments of one call against its input sequence.

    An expected shape is written as keywords, such as `batch=n, hidden_size=16`, so that an error
    can say what each axis means.
    """

    def __init__(
        self, function: str, name: str, x: Operand, *others: Any, batch_first: bool = False
    ) -> None:
        self._function = function
        typed = (other for other in others if isinstance(other, Value) and other.type.is_float)
        self.x = as_value(x, next((other.dtype for other in typed), None))
        if not self.x.type.is_float or rank_of(self.x) not in (3, None):
            axes = "batch, time" if batch_first else "time, batch"
            raise self.error(f"{name} must be floats [{axes}, features], but is {self.x.type}.")
        self.batch = size_of(self.x, 0 if batch_first else 1)
        self.steps = size_of(self.x, 1 if batch_first else 0)
        self.features = size_of(self.x, 2)

    def error(self, problem: str) -> BuildError:
        return BuildError(f"{self._function}: {problem}")

    def choice(self, name: str, given: str, choices: Collection[str]) -> str:
        if not isinstance(given, str) or given.lower() not in choices:
            raise self.error(f"{name} cannot be {given!r}. {suggestion(given, choices)}")
        return given.lower()

    def tensor(self, name: str, given: Operand | None, **sizes: Size) -> Value:
        """A value of the input's type and of this shape, to which a number is broadcast."""
        if given is None:
            raise self.error(f"{name} is required, but is None.")
        return self._shaped(name, as_value(given, self.x.dtype), self.x.dtype, sizes)

    def optional(self, name: str, given: Operand | None, **sizes: Size) -> Value | None:
        """As `tensor`, but None for None or 0, since the operators take zeros by default."""
        if given is None or (isinstance(given, int | float) and given == 0):
            return None
        return self.tensor(name, given, **sizes)

    def parameter(self, weights: Mapping[str, Any], name: str, **sizes: Size) -> Value:
        """One of the weights, as a parameter of that name unless it is a value already."""
        value = self._weight(weights, name)
        if rank_of(value) == 0:
            raise self.error(f"{name} must be [{', '.join(sizes)}], but is {value.type}.")
        if not isinstance(weights[name], Value):
            # Modules share their keys. A stored tensor whose name is taken gets a number.
            tensor = to_tensor(np.asarray(value.term.stored))
            tensor.doc_string = PARAMETER_MARK
            value = stored_tensor(tensor, Origin.INITIALIZER, current_prefix.get() + name)
            value.requires_grad = True
        return self.tensor(name, value, **sizes)

    def matrix_shape(self, weights: Mapping[str, Any], name: str) -> tuple[int, int]:
        value = self._weight(weights, name)
        shape = static_shape(value) or ()
        if len(shape) != 2 or 0 in shape:
            raise self.error(f"{name} must be a matrix of a fixed shape, but is {value.type}.")
        return shape

    def _weight(self, weights: Mapping[str, Any], name: str) -> Value:
        if name not in weights:
            raise self.error(f"the weights lack {name!r}.")
        return as_value(weights[name], self.x.dtype)

    def lengths(self, name: str, given: Operand | None) -> Value | None:
        """The length of each sequence, as the int32 that the operators take."""
        if given is None:
            return None
        lengths = as_value(given, np.int32)
        known = lengths.term.stored if not isinstance(given, Value) else exact_value(lengths.term)
        if lengths.dtype.kind in "iu" and lengths.dtype != np.int32:
            lengths = op.cast(lengths, to=np.int32)
        if isinstance(known, np.ndarray):
            most = self.steps if isinstance(self.steps, int) else np.inf
            if (wrong := known[(known < 0) | (known > most)]).size:
                limit = f"{most}, the" if isinstance(most, int) else "the"
                raise self.error(
                    f"{name} must lie between 0 and {limit} number of steps, but holds {wrong[0]}."
                )
        return self._shaped(name, lengths, np.dtype(np.int32), {"batch": self.batch})

    def _shaped(self, name: str, value: Value, dtype: Any, sizes: dict[str, Size]) -> Value:
        shape = value.type.shape
        expected = tuple(size if isinstance(size, int) else None for size in sizes.values())
        if value.dtype != dtype or not (shape == () or may_be_equal(shape, expected)):
            named = [axis if n is None else n for axis, n in zip(sizes, expected, strict=True)]
            raise self.error(
                f"{name} must be {describe_tensor(dtype, tuple(named))}, that is "
                f"[{', '.join(sizes)}], but is {value.type}."
            )
        is_shared = ("batch", 1, None) in zip(sizes, shape or (), expected, strict=False)
        return (
            op.expand(value, as_shape(list(sizes.values()))) if shape == () or is_shared else value
        )


def named_weights(function: str, weights: Any) -> Mapping[str, Any]:
    """Weights by name, from a mapping or from a file."""
    if isinstance(weights, str | PathLike):
        return read_arrays(weights)
    if not isinstance(weights, Mapping) or not all(isinstance(key, str) for key in weights):
        remedy = " Pass its state_dict()." if hasattr(weights, "state_dict") else ""
        raise BuildError(
            f"{function}: the weights must be arrays by name, or the path of a .safetensors or "
            f".npz file, not {type(weights).__name__}.{remedy}"
        )
    return weights
