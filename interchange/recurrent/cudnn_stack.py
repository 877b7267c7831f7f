"""The stack of layers that the arguments of `cudnn_rnn` describe."""

from collections.abc import Iterator, Sequence
from itertools import islice
from math import prod
from numbers import Real

import numpy as np

from interchange.builder import op
from interchange.builder.expression import name_scope
from interchange.builder.leaves import as_value, constant
from interchange.builder.sizes import Size, as_shape, filled, shape_of
from interchange.builder.types import may_be_equal
from interchange.builder.value import Operand, Value
from interchange.recurrent.activations import parse_activations
from interchange.recurrent.arguments import Arguments
from interchange.recurrent.cudnn_params import Modes, cudnn_unpack_params
from interchange.recurrent.layer import Layer, chunks, joined, unstacked
from interchange.recurrent.stacks import (
    TORCH_ORDERS,
    Weights,
    layer_of,
    states_by_layer,
    torch_key,
)
from interchange.recurrent.unrolled import LayerGradients, LayerTape
from interchange.tensors import describe_tensor


class Stack:
    """The checked arguments that both passes share."""

    def __init__(
        self,
        function: str,
        input: Operand,
        input_h: Operand,
        input_c: Operand | None,
        params: Operand,
        modes: Modes,
        dropout: float,
        lengths: Operand | None,
    ) -> None:
        self.check = check = Arguments(function, "input", input, params, input_h)
        if not (isinstance(dropout, Real) and 0 <= float(dropout) <= 1):
            raise check.error(f"dropout must lie between 0 and 1, not {dropout!r}.")
        if not isinstance(check.features, int):
            raise check.error(f"input needs a fixed number of features, but is {check.x.type}.")
        h = as_value(input_h, check.x.dtype)
        shape = h.type.shape or ()
        rows, size = (shape[0], shape[2]) if len(shape) == 3 else (None, None)
        if not isinstance(rows, int) or not isinstance(size, int) or rows % modes.directions:
            raise check.error(
                f"input_h must be [{modes.directions} * layers, batch, hidden_size], with only the "
                f"batch dynamic, but is {h.type}."
            )
        self.layers: int = rows // modes.directions
        self.size: int = size
        self.state_sizes: dict[str, Size] = {
            "layers * directions": rows,
            "batch": check.batch,
            "hidden_size": size,
        }
        self.initial: list[Value | None] = [check.tensor("input_h", h, **self.state_sizes)]
        if modes.kind.states == 2:
            self.initial.append(check.optional("input_c", input_c, **self.state_sizes))
        self._modes: Modes = modes
        self._input_c: Operand | None = input_c
        self._states: Sequence[Sequence[Value | None]] = states_by_layer(self.initial, self.layers)
        self._lengths: Value | None = check.lengths("sequence_lengths", lengths)
        flat = as_value(params, check.x.dtype)
        if flat.dtype != check.x.dtype:
            raise check.error(f"params must be {check.x.dtype}, like input, but is {flat.type}.")
        self._weights: dict[str, Value] = cudnn_unpack_params(
            flat, self.layers, check.features, size, **modes._asdict()
        )

    def layer(self, index: int, x: Value) -> Layer:
        kind, directions = self._modes.kind, []
        for direction in range(self._modes.directions):
            w, *rest = (torch_key(field, index, direction) for field in Weights._fields)
            if w in self._weights:
                matrix = self._weights[w]
            else:  # A skipped input reaches every gate as it is.
                matrix = op.tile(constant(np.eye(self.size), x.dtype), [len(kind.gates), 1])
            directions.append(Weights(matrix, *(self._weights[key] for key in rest)))
        relu = parse_activations(["relu"]) if self._modes.rnn_mode == "rnn_relu" else None
        return layer_of(kind, x, directions, self.size, self._lengths, self._states[index], relu)

    def both_states(self, states: Sequence[Value]) -> tuple[Value, Value]:
        """The hidden and cell state, with zeros like `input_c` for a cell that has none."""
        h, *c = states
        like = h if self._input_c is None else as_value(self._input_c)
        return h, c[0] if c else filled(op.shape(like), 0, h.dtype)

    def records(
        self, reserve_space: Operand, has_dropout: bool
    ) -> list[tuple[Value | None, Value, list[LayerTape]]]:
        """For each layer the scales of its dropout, its input and its tapes."""
        check, count, factors = self.check, self._modes.directions, self._modes.kind.factors
        units = count * (self.layers * (factors + 1) + (self.layers - 1) * (1 + has_dropout))
        sizes = [units, check.steps, check.batch, self.size]
        fixed = [size for size in sizes if isinstance(size, int)]
        length = prod(fixed) if len(fixed) == len(sizes) else None
        space = as_value(reserve_space, check.x.dtype)
        if space.dtype != check.x.dtype or not may_be_equal(space.type.shape, (length,)):
            expected = describe_tensor(check.x.dtype, [length])
            raise check.error(
                f"reserve_space must be the {expected} of cudnn_rnn in training, with the same "
                f"arguments, but is {space.type}."
            )
        with name_scope("reserve_space"):
            parts = iter(unstacked(op.reshape(space, as_shape(sizes), allowzero=1), units))
        return [
            (
                joined(_take(parts, count), 2) if index and has_dropout else None,
                joined(_take(parts, count), 2) if index else check.x,
                [LayerTape(_take(parts, factors), _take(parts, 1)) for _ in range(count)],
            )
            for index in range(self.layers)
        ]

    def named_gradients(self, index: int, gradients: LayerGradients) -> dict[str, Value]:
        """A layer's gradients under the names of the weights that the buffer holds."""
        assert gradients.r is not None
        assert gradients.b is not None
        kind, parts = self._modes.kind, (gradients.w, gradients.r, *chunks(gradients.b, 2, 1))
        named = {
            torch_key(field, index, direction): gradient
            for field, part in zip(Weights._fields, parts, strict=True)
            for direction, gradient in enumerate(
                unstacked(kind.to_order(TORCH_ORDERS[kind], part), self._modes.directions)
            )
        }
        return {
            name: op.reshape(gradient, shape_of(self._weights[name]))
            for name, gradient in named.items()
            if name in self._weights
        }


def _take(parts: Iterator[Value], count: int) -> list[Value]:
    return list(islice(parts, count))
