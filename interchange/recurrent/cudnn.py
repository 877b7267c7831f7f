"""TensorFlow's CudnnRNN and CudnnRNNBackprop, in standard operators.

`reserve_space` is a flattened stack of [T, N, H] tensors. For each layer but the first it holds
the scales of dropout, if any, and the layer's input; then, for every layer, each direction's tape.
"""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from interchange.builder import op
from interchange.builder.leaves import constant
from interchange.builder.sizes import Size
from interchange.builder.value import Operand, Value
from interchange.recurrent.arguments import Arguments
from interchange.recurrent.cudnn_params import Modes, cudnn_pack_params
from interchange.recurrent.cudnn_stack import Stack
from interchange.recurrent.fused import run
from interchange.recurrent.layer import chunks, joined, stacked
from interchange.recurrent.stacks import (
    side_by_side,
    states_by_layer,
    states_of_stack,
)
from interchange.recurrent.unrolled import Unrolled, supersede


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
    stack = Stack("cudnn_rnn", input, input_h, input_c, params, modes, dropout, sequence_lengths)
    x, finals = stack.check.x, []
    reserve: list[Value] = []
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
    stack = Stack(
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
    initial: list[Sequence[Value]] = []
    weights: dict[str, Value] = {}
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
