"""Codes in the operators that onnxruntime adds: MatMulNBits and DynamicQuantizeLSTM."""

from collections.abc import Iterator, Mapping

import numpy as np
import onnx_ir as ir

from interchange.builder import op
from interchange.builder.calls import record
from interchange.builder.value import Value
from interchange.graph.editing import Store, discard_unused
from interchange.operators import MICROSOFT, traits
from interchange.tensors import Array
from interchange.transforms.precision.rounding import Codes, Grid

_BLOCKS = (16, 32, 64, 128, 256)
_INTEGER_ARITHMETIC = 4  # The accuracy_level at which inputs are rounded to int8, block by block.
_LSTM_INPUTS = 8


def packs(grid: Grid) -> bool:
    return grid.block in _BLOCKS


def packed(codes: Codes) -> Iterator[tuple[str, Array]]:
    """The stored inputs of MatMulNBits. Without zero points, it takes 128 for eight bits."""
    blocks = codes.codes.reshape(*codes.scale.shape, -1).view(np.uint8)
    yield "blocks", blocks + np.uint8(128) if codes.zero is None else _two_to_a_byte(blocks)
    yield "scales", codes.scale
    if codes.zero is not None:
        yield "zeros", _two_to_a_byte(codes.zero.view(np.uint8))


def _two_to_a_byte(codes: Array) -> Array:
    even = np.pad(codes, [*[(0, 0)] * (codes.ndim - 1), (0, codes.shape[-1] % 2)])
    return np.asarray(even[..., ::2] | even[..., 1::2] << 4)


def block_product(codes: Codes, x: Value, blocks: Value, scales: Value, *zeros: Value) -> Value:
    sizes = dict(zip("NK", codes.codes.shape, strict=True))
    form = {"bits": codes.grid.bits, "block_size": codes.grid.block}
    terms = [value.term for value in (x, blocks, op.cast(scales, to=x.dtype), *zeros)]
    attributes = {**sizes, **form, "accuracy_level": _INTEGER_ARITHMETIC}
    return record("MatMulNBits", terms, attributes, [x.type], domain=MICROSOFT, version=1)[0]


def write_recurrent(model: ir.Model, codes: Mapping[ir.Value | None, Codes]) -> None:
    """Turns each float32 LSTM whose two matrices have int8 channels into DynamicQuantizeLSTM."""
    store = Store(model)
    for node in model.graph.all_nodes():
        weights = [value for value in node.inputs[1:3] if value and value in codes]
        is_lstm = len(traits(node).states) == 2 and not node.attributes.get_int("layout")
        fits = (codes[w].grid == Grid(8) and w.dtype == ir.DataType.FLOAT for w in weights)
        if not is_lstm or len(weights) != 2 or not all(fits):
            continue
        node.attributes.pop("layout", None)
        node.domain, node.op_type = MICROSOFT, "DynamicQuantizeLSTM"
        model.opset_imports.setdefault(MICROSOFT, 1)
        node.resize_inputs(_LSTM_INPUTS + 4)
        for at, weight in enumerate(weights):
            shape = weight.const_value.shape.numpy() if weight.const_value else ()
            # Unsigned codes take the kernel that does not saturate.
            levels = codes[weight].codes.view(np.uint8).reshape(shape) + np.uint8(128)
            parts = {
                1 + at: ("codes", levels.mT),
                _LSTM_INPUTS + 2 * at: ("scale", codes[weight].scale.reshape(shape[:2])),
                _LSTM_INPUTS + 2 * at + 1: ("zero", np.full(shape[:2], 128, np.uint8)),
            }
            for index, (suffix, array) in parts.items():
                stored = store.add(weight.graph, f"{weight.name}_{suffix}", array)
                node.replace_input_with(index, stored)
        discard_unused(weights)
