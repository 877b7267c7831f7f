"""TensorFlow's CudnnRNN and CudnnRNNBackprop, in standard operators.

`reserve_space` is a flattened stack of [T, N, H] tensors. For each layer but the first it holds
the scales of dropout, if any, and the layer's input; then, for every layer, each direction's tape.
"""

import zlib
from collections.abc import Iterator, Sequence
from itertools import islice
from math import prod
from numbers import Real
from typing import Any

import numpy as np

from interchange import op
from interchange.builder.expression import name_scope
from interchange.builder.leaves import as_value, constant
from interchange.builder.sizes import Size, as_shape, filled, shape_of
from interchange.builder.types import may_be_equal
from interchange.builder.value import Operand, Value
from interchange.recurrent.activations import parse_activations
from interchange.recurrent.arguments import Arguments
from interchange.recurrent.cudnn_params import Modes, cudnn_pack_params, cudnn_unpack_params
from interchange.recurrent.fused import run
from interchange.recurrent.layer import Layer, chunks, joined, stacked, unstacked
from interchange.recurrent.stacks import (
    TORCH_ORDERS,
    Weights,
    layer_of,
    side_by_side,
    states_by_layer,
    states_of_stack,
    torch_key,
)
from interchange.recurrent.unrolled import LayerGradients, Tape, Unrolled, supersede
from interchange.tensors import describe_tensor


def cudnn_rnn(
    input: Operand,
    input_h: Operand,
    input_c: Operand | None,
    params: Operand,
    *,
    rnn_mode: str = "lstm",
    input_mode: str = "linear_input",
    direction: str = "unidirectional",
    dropout: float = 0.0,
    seed: int = 0,
    seed2: int = 0,
    is_training: bool = True,
    sequence_lengths: Operand | None = None,
) -> tuple[Value, Value, Value, Value]:
    """A stack of recurrent layers: `(output, output_h, output_c, reserve_space)`.

    `output` is [T, N, D * H]. `reserve_space` is an opaque vector for `cudnn_rnn_backprop`; it
    costs nothing in a model that does not use it, and is empty unless `is_training`.

    Args:
        input: [T, N, I].
        input_h: [layers * D, N, H]. Its shape decides the number of layers and their size.
        input_c: The same for an LSTM's cell state. Other modes ignore it and return zeros.
        params: All the weights in one vector; see `cudnn_pack_params`.
        rnn_mode: `lstm`, `gru`, `rnn_tanh` or `rnn_relu`.
        input_mode: `linear_input`; `skip_input`, which feeds the input to each gate of the first
            layer as it is; or `auto_select`, which does that if I equals H.
        direction: `unidirectional` or `bidirectional`.
        dropout: The share of each layer's output that the next does not see, in training.
        seed: With `seed2`, fixes the masks that a session draws, unless both are 0.
        is_training: Whether dropout acts and `reserve_space` is filled.
        sequence_lengths: Integers [N]; by default T for every row.
    """
    modes = Modes(rnn_mode, input_mode, direction).checked()
    stack = _Stack("cudnn_rnn", input, input_h, input_c, params, modes, dropout, sequence_lengths)
    x, finals, reserve = stack.check.x, [], []
    for index in range(stack.layers):
        if index and dropout and is_training:
            scales = _dropout_scales(x, dropout, (seed, seed2, index) if seed or seed2 else None)
            reserve += chunks(scales, modes.directions, 2)
            x = x * scales
        reserve += chunks(x, modes.directions, 2) if index else []
        layer = stack.layer(index, x)
        y, *final = outputs = run(layer)
        if is_training:
            recorded, tapes = Unrolled(layer).forward(factors=True, operands=True)
            supersede(outputs, recorded, tapes)
            reserve += [part for tape in tapes for part in (*tape.factors, *tape.operands)]
        x = side_by_side(y, modes.directions, stack.size)
        finals.append(final)
    space = op.reshape(joined(reserve, 0), [-1]) if is_training else constant([], x.dtype)
    return x, *stack.both_states(states_of_stack(finals)), space


def cudnn_rnn_backprop(
    input: Operand,
    input_h: Operand,
    input_c: Operand | None,
    params: Operand,
    output: Operand,
    output_h: Operand,
    output_c: Operand | None,
    output_backprop: Operand | None,
    output_h_backprop: Operand | None,
    output_c_backprop: Operand | None,
    reserve_space: Operand,
    host_reserved: Any = None,
    *,
    rnn_mode: str = "lstm",
    input_mode: str = "linear_input",
    direction: str = "unidirectional",
    dropout: float = 0.0,
    seed: int = 0,
    seed2: int = 0,
    is_training: bool = True,
    sequence_lengths: Operand | None = None,
) -> tuple[Value, Value, Value, Value]:
    """The gradients of the `input`, `input_h`, `input_c` and `params` of `cudnn_rnn`.

    It takes that call's arguments and results, and the gradients of its three outputs, with None
    for zeros. Nothing is computed forwards again: the gates and the masks of dropout come from
    `reserve_space`, so the two passes may be separate models. The seeds and `host_reserved` are
    therefore not needed, and only accepted.
    """
    modes = Modes(rnn_mode, input_mode, direction).checked()
    stack = _Stack(
        "cudnn_rnn_backprop", input, input_h, input_c, params, modes, dropout, sequence_lengths
    )
    check, count = stack.check, modes.directions
    if not is_training:
        raise check.error("is_training must be True: otherwise cudnn_rnn reserves nothing.")
    sizes = {
        "time": check.steps,
        "batch": check.batch,
        "directions * hidden_size": count * stack.size,
    }
    dy = _incoming(check, "output", output, output_backprop, sizes)
    finals = [
        _incoming(check, "output_h", output_h, output_h_backprop, stack.state_sizes),
        *[
            _incoming(check, "output_c", output_c, output_c_backprop, stack.state_sizes)
            for _ in stack.initial[1:]
        ],
    ]
    records = stack.records(reserve_space, bool(dropout))
    initial, weights = [], {}
    for index, final in reversed(list(enumerate(states_by_layer(finals, stack.layers)))):
        scales, x, tapes = records[index]
        by_direction = None if dy is None else stacked(chunks(dy, count, 2), 1)
        gradients = Unrolled(stack.layer(index, x)).backward(tapes, [by_direction, *final])
        dy = gradients.x if scales is None else gradients.x * scales
        initial.append(gradients.states)
        weights |= stack.named_gradients(index, gradients)
    assert dy is not None
    pairs = zip(states_of_stack(initial[::-1]), stack.initial, strict=True)
    states = [_shaped_as(gradient, state) for gradient, state in pairs]
    return dy, *stack.both_states(states), cudnn_pack_params(weights)


class _Stack:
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
        rows, _, size = shape if len(shape) == 3 else (None,) * 3
        if not isinstance(rows, int) or not isinstance(size, int) or rows % modes.directions:
            raise check.error(
                f"input_h must be [{modes.directions} * layers, batch, hidden_size], with only the "
                f"batch dynamic, but is {h.type}."
            )
        self.layers, self.size = rows // modes.directions, size
        self.state_sizes: dict[str, Size] = {
            "layers * directions": rows,
            "batch": check.batch,
            "hidden_size": size,
        }
        self.initial: list[Value | None] = [check.tensor("input_h", h, **self.state_sizes)]
        if modes.kind.states == 2:
            self.initial.append(check.optional("input_c", input_c, **self.state_sizes))
        self._modes, self._input_c = modes, input_c
        self._states = states_by_layer(self.initial, self.layers)
        self._lengths = check.lengths("sequence_lengths", lengths)
        flat = as_value(params, check.x.dtype)
        if flat.dtype != check.x.dtype:
            raise check.error(f"params must be {check.x.dtype}, like input, but is {flat.type}.")
        self._weights = cudnn_unpack_params(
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
    ) -> list[tuple[Value | None, Value, list[Tape]]]:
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
                [Tape(_take(parts, factors), _take(parts, 1)) for _ in range(count)],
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


def _dropout_scales(x: Value, rate: float, seeds: tuple[int, int, int] | None) -> Value:
    # ONNX keeps a seed in a float32, which holds 24 bits.
    seed = None if seeds is None else zlib.crc32("{} {} {}".format(*seeds).encode()) >> 8
    kept = op.random_uniform_like(x, dtype=np.float32, seed=seed) >= rate
    return op.cast(kept, to=x.dtype) * (1 / (1 - rate) if rate < 1 else 0)


def _incoming(
    check: Arguments,
    name: str,
    output: Operand | None,
    gradient: Operand | None,
    sizes: dict[str, Size],
) -> Value | None:
    like = check.optional(name, output, **sizes)
    given = check.optional(f"{name}_backprop", gradient, **sizes)
    return None if given is None else _shaped_as(given, like)


def _shaped_as(gradient: Value, of: Value | None) -> Value:
    """Checks a gradient's size at run time, which also keeps `of` among a model's inputs."""
    return gradient if of is None else op.reshape(gradient, op.shape(of), allowzero=1)


def _take(parts: Iterator[Value], count: int) -> list[Value]:
    return list(islice(parts, count))
