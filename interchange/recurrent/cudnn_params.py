"""The flat buffer in which cuDNN keeps all the weights of a stack of layers."""

from collections.abc import Mapping
from math import prod
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from interchange.builder import op
from interchange.builder.leaves import as_value
from interchange.builder.sizes import static_shape
from interchange.builder.types import may_be_equal
from interchange.builder.value import Value
from interchange.errors import BuildError, listing, suggestion
from interchange.recurrent.arguments import named_weights
from interchange.recurrent.layer import GRU, LSTM, RNN, CellType
from interchange.recurrent.stacks import Weights, torch_key

_KINDS = {"lstm": LSTM, "gru": GRU, "rnn_tanh": RNN, "rnn_relu": RNN}
_CHOICES = {
    "rnn_mode": _KINDS,
    "input_mode": ("linear_input", "skip_input", "auto_select"),
    "direction": ("unidirectional", "bidirectional"),
}


class Modes(NamedTuple):
    rnn_mode: str
    input_mode: str
    direction: str

    def checked(self) -> "Modes":
        for (name, choices), given in zip(_CHOICES.items(), self, strict=True):
            if not isinstance(given, str) or given not in choices:
                raise BuildError(f"{name} cannot be {given!r}. {suggestion(given, choices)}")
        return self

    @property
    def kind(self) -> CellType:
        return _KINDS[self.rnn_mode]

    @property
    def directions(self) -> int:
        return 2 if self.direction == "bidirectional" else 1

    def shapes(self, layers: int, features: int, size: int) -> dict[str, tuple[int, ...]]:
        """The shape of each weight under PyTorch's name for it, in the order of the buffer."""
        if not all(isinstance(n, Integral) and n > 0 for n in (layers, features, size)):
            raise BuildError(
                "num_layers, input_size and hidden_size must be positive integers, but are "
                f"{layers!r}, {features!r} and {size!r}."
            )
        if self.input_mode == "skip_input" and features != size:
            raise BuildError(
                f"skip_input needs as many input features as hidden units, {size}, not {features}."
            )
        skips = self.input_mode != "linear_input" and features == size
        rows = len(self.kind.gates) * size
        matrices: dict[str, tuple[int, ...]] = {}
        biases: dict[str, tuple[int, ...]] = {}
        for layer, direction in np.ndindex(layers, self.directions):
            w, r, *bias = (torch_key(field, layer, direction) for field in Weights._fields)
            if layer or not skips:
                matrices[w] = (rows, self.directions * size if layer else features)
            matrices[r] = (rows, size)
            biases |= dict.fromkeys(bias, (rows,))
        return matrices | biases


def cudnn_params_size(
    num_layers: int,
    input_size: int,
    hidden_size: int,
    *,
    rnn_mode: str = "lstm",
    input_mode: str = "linear_input",
    direction: str = "unidirectional",
) -> int:
    """The length of the `params` of `cudnn_rnn`."""
    modes = Modes(rnn_mode, input_mode, direction).checked()
    return sum(map(prod, modes.shapes(num_layers, input_size, hidden_size).values()))


def cudnn_unpack_params(
    params: Any,
    num_layers: int,
    input_size: int,
    hidden_size: int,
    *,
    rnn_mode: str = "lstm",
    input_mode: str = "linear_input",
    direction: str = "unidirectional",
) -> dict[str, Any]:
    """A buffer or its gradient as a PyTorch state_dict: of arrays, or of values for a value."""
    modes = Modes(rnn_mode, input_mode, direction).checked()
    shapes = modes.shapes(num_layers, input_size, hidden_size)
    sizes, flat = [prod(shape) for shape in shapes.values()], as_value(params)
    if not may_be_equal(flat.type.shape, (sum(sizes),)):
        raise BuildError(
            f"params must be a vector of {sum(sizes)} for {rnn_mode} ({direction}, {input_mode}) "
            f"with num_layers={num_layers}, input_size={input_size} and "
            f"hidden_size={hidden_size}, but is {flat.type}."
        )
    if isinstance(params, Value):
        parts = map(op.reshape, op.split(flat, sizes), shapes.values())
        return dict(zip(shapes, parts, strict=True))
    arrays = np.split(np.array(flat.term.stored), np.cumsum(sizes)[:-1])
    return dict(zip(shapes, map(np.reshape, arrays, shapes.values()), strict=True))


def cudnn_pack_params(weights: Mapping[str, Any]) -> Any:
    """The flat buffer for a PyTorch state_dict: an array, or a value if any weight is one.

    Without `weight_ih_l0` it is the buffer of `skip_input`. Without biases, they are zero.
    """
    weights = named_weights("cudnn_pack_params", weights)
    values = {name: as_value(weight) for name, weight in weights.items()}
    shapes = _implied_shapes(values)
    dtype = values["weight_hh_l0"].dtype
    if not any(name.startswith("bias") for name in values):
        values |= {n: as_value(np.zeros(s, dtype)) for n, s in shapes.items() if len(s) == 1}
    if missing := [name for name in shapes if name not in values]:
        raise BuildError(f"cudnn_pack_params: the weights lack {listing(missing)}.")
    for name, value in values.items():
        if name not in shapes:
            raise BuildError(f"cudnn_pack_params: the buffer has no place for {name!r}.")
        if value.dtype != dtype or not may_be_equal(value.type.shape, shapes[name]):
            expected = value.type._replace(dtype=dtype, shape=shapes[name])
            raise BuildError(f"cudnn_pack_params: {name} must be {expected}, but is {value.type}.")
    if any(isinstance(weight, Value) for weight in weights.values()):
        return op.concat(*(op.reshape(values[name], [-1]) for name in shapes), axis=0)
    return np.concatenate([np.ravel(np.asarray(values[name].term.stored)) for name in shapes])


def _implied_shapes(values: Mapping[str, Value]) -> dict[str, tuple[int, ...]]:
    r, w = (
        static_shape(values[n]) if n in values else None for n in ("weight_hh_l0", "weight_ih_l0")
    )
    modes = [m for m, kind in _KINDS.items() if r and r == (len(kind.gates) * r[-1], r[-1])]
    if not r or not modes:
        raise BuildError(
            "cudnn_pack_params: weight_hh_l0 must be [gates * hidden_size, hidden_size], with 1, 3 "
            f"or 4 gates and no projection, but is {'missing' if r is None else list(r)}."
        )
    layers = sum(name.startswith("weight_hh") and name[-1].isdigit() for name in values)
    direction = "bidirectional" if "weight_hh_l0_reverse" in values else "unidirectional"
    input_mode = "linear_input" if w else "skip_input"
    return Modes(modes[0], input_mode, direction).shapes(layers, (w or r)[-1], r[-1])
