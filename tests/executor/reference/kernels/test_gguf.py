"""DequantizePacked, against the gguf package and the specification."""

import numpy as np
import pytest

import interchange as ix
from tests.support.draws import compute, floats
from tests.support.nodes import assert_same


@pytest.mark.parametrize(
    ("name", "block", "expected"),
    [
        ("q1_0", [np.float16(2), np.uint8([0b101] + [0] * 15)], [2, -2, 2] + [-2] * 125),
        ("q2_0", [np.float16(2), np.uint8([0b11100100] * 16)], [-2, 0, 2, 4] * 16),
        ("q8_1", [np.float16([2, 99]), np.int8([-3, 4] * 16)], [-6, 8] * 16),
        ("q8_k", [np.float32(2), np.int8([-3, 4] * 128), np.int16([99] * 16)], [-6, 8] * 128),
    ],
)
def test_gguf_formats_that_no_peer_decodes(name, block, expected):
    payload = np.frombuffer(b"".join(field.tobytes() for field in block), np.uint8)
    node = {"format": f"gguf:{name}", "shape": [len(expected)], "opset": 29}
    assert_same(compute("DequantizePacked", payload, **node), floats(*expected))
    with pytest.raises(ix.Error, match=f"needs a vector of {len(payload)} bytes"):
        compute("DequantizePacked", payload[1:], **node)


@pytest.mark.parametrize(
    "name",
    [
        *("q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q2_k", "q3_k", "q4_k", "q5_k", "q6_k"),
        *("iq4_nl", "iq4_xs", "tq1_0", "tq2_0", "mxfp4", "nvfp4"),
    ],
)
@pytest.mark.peers
def test_gguf_formats(name):
    import gguf

    kind = gguf.GGMLQuantizationType[name.upper()]
    elements, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = np.random.default_rng(0).integers(0, 256, (300, 2 * size), np.uint8)
    node = {"format": f"gguf:{name}", "shape": [300, 2 * elements], "opset": 29}
    with np.errstate(all="ignore"):
        expected = gguf.dequantize(blocks, kind)
    assert_same(compute("DequantizePacked", blocks.ravel(), **node), expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("name", "size", "first"),
    [
        ("iq2_xxs", 66, 1),
        ("iq2_xs", 74, 1),
        ("iq2_s", 82, 1),
        ("iq3_xxs", 98, 1),
        ("iq3_s", 110, 1),
        ("iq1_s", 50, -0.875),
        ("iq1_m", 56, -0.875),
    ],
)
@pytest.mark.peers
def test_gguf_codebook_formats_give_their_first_vector(name, size, first):
    """A block with a scale of 1 and otherwise zeros, decoded by hand from the specification."""
    block = np.zeros(size // 2, "<u2")
    if name == "iq1_m":
        block[-2:] = 0xC000, 0x3000
    else:
        block[0] = 0x3C00
    node = {"format": f"gguf:{name}", "shape": [256], "opset": 29}
    actual = compute("DequantizePacked", block.view(np.uint8), **node)
    assert_same(actual, np.full(256, first, np.float32))
