"""Pack and Unpack."""

import numpy as np

from interchange.tensors import onnx_type
from tests.support.draws import compute, draws
from tests.support.nodes import assert_same


def test_pack_agrees_with_integer_arithmetic_and_unpack_inverts_it():
    for draw in draws(40):
        radix, size = draw.choice((2, 1), (8, 1), (256, 1), (3, 5), (5, 3), (255, 7), (3, 39))
        grouping = (
            {"radix": radix, "group_size": size} if size > 1 else {"bits": radix.bit_length() - 1}
        )
        codes, word = (
            draw.whole(draw.shape(1, 3), 0, radix - 1, "uint8"),
            draw.choice("uint8", "uint32"),
        )
        node = {"axis": draw.axis(codes.ndim), "opset": 29, **grouping}
        packed = compute("Pack", codes, output_type=onnx_type(np.dtype(word)), **node)
        width = (radix**size - 1).bit_length()
        rows, words = (np.moveaxis(x, node["axis"], -1) for x in (codes, packed))
        for row in np.ndindex(rows.shape[:-1]):
            digits = enumerate(rows[row].tolist())
            stream = sum(x * radix ** (i % size) << (i // size * width) for i, x in digits)
            assert int.from_bytes(words[row].tobytes(), "little") == stream
        assert_same(compute("Unpack", packed, np.int64(rows.shape[-1]), **node), codes)
