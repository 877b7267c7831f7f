"""Attention and rotary embeddings."""

import numpy as np
import pytest

import interchange as ix
from tests.support.draws import compute, draws
from tests.support.nodes import assert_same

TOLERANCE = {"rtol": 1e-4, "atol": 1e-4}


def draw_heads(draw, dtype="float32"):
    shared, group = draw.whole(2, 1, 3)
    queries, keys = draw.whole(2, 1, 5)
    shapes = (2, shared * group, queries, 4), (2, shared, keys, 4), (2, shared, keys, 3)
    return [draw.array(shape, dtype) for shape in shapes]


def packed(x):
    return x.swapaxes(1, 2).reshape(len(x), x.shape[2], -1)


def test_attention_agrees_with_onnxruntime():
    for draw in draws(80):
        q, k, v = draw_heads(draw)
        node = {"is_causal": draw.flag(), "softcap": draw.choice(0.0, 3.0)}
        node |= draw.choice({}, {"scale": 0.3})
        past = [draw.array((*x.shape[:2], 2, x.shape[3])) for x in (k, v)] * draw.flag()
        if past and q.shape[2] == 1:
            node["is_causal"] = 0  # onnxruntime then lets the one query see every key.
        shape = (*draw.choice((), (2, 1), q.shape[:2]), q.shape[2], k.shape[2] + len(past))
        allowed = draw.whole(shape, dtype="bool")
        allowed[..., 0] = True
        mask = draw.choice(None, allowed, draw.array(shape))
        if draw.flag():
            node |= {"q_num_heads": q.shape[1], "kv_num_heads": k.shape[1]}
            q, k, v = map(packed, (q, k, v))
        node |= {"outputs": 1 + len(past), "opset": draw.choice(23, 24)}
        draw.check("Attention", q, k, v, mask, *past, **node, **TOLERANCE)


def test_a_window_is_a_band_of_the_mask():
    for draw in draws(20):
        q, k, v = draw_heads(draw)
        left, right = draw.whole(2, 0, 2).tolist()
        band = np.triu(np.tril(np.ones((q.shape[2], k.shape[2]), bool), right), -left)
        y = compute("Attention", q, k, v, opset=25, left_window_size=left, right_window_size=right)
        assert_same(y, compute("Attention", q, k, v, band, opset=23))
        assert not y[:, :, ~band.any(1)].any()


def test_attention_refuses_heads_that_cannot_be_shared():
    q, k = np.ones((1, 3, 2, 4)), np.ones((1, 2, 2, 4))
    with pytest.raises(ix.Error, match="3 query heads cannot share 2 heads"):
        compute("Attention", q, k, k, opset=23)


def test_linear_attention_is_causal_attention_without_softmax():
    for draw in draws(10):
        q, k, v = draw_heads(draw)
        q = draw.array((*q.shape[:2], *k.shape[2:]))
        node = {"q_num_heads": q.shape[1], "kv_num_heads": k.shape[1], "update_rule": "linear"}
        y, state = compute("LinearAttention", *map(packed, (q, k, v)), opset=27, outputs=2, **node)
        assert_same(state, k.mT @ v, **TOLERANCE)
        k, v = (x.repeat(q.shape[1] // x.shape[1], 1) for x in (k, v))
        assert_same(y, packed(np.tril(q @ k.mT) @ v / 2), **TOLERANCE)


def test_rotary_embedding_agrees_with_onnxruntime():
    for draw in draws(30):
        x, size = draw.array((2, 3, 4, 8)), draw.choice(0, 4, 8)
        positions = draw.choice(None, draw.whole((2, 4), 0, 5))
        caches = draw.array((2, *((2, 4) if positions is None else (6,)), (size or 8) // 2))
        node = {"interleaved": draw.flag(), "rotary_embedding_dim": size, "num_heads": 3}
        x = draw.choice(x, packed(x))
        draw.check("RotaryEmbedding", x, *caches, positions, opset=23, **node, **TOLERANCE)


@pytest.mark.peers
def test_attention_agrees_with_pytorch():
    import torch
    from torch.nn.functional import scaled_dot_product_attention

    for draw in draws(40):
        arrays, causal = draw_heads(draw, "float64"), draw.flag()
        tensors = list(map(torch.tensor, arrays))
        expected = scaled_dot_product_attention(*tensors, is_causal=bool(causal), enable_gqa=True)
        y = compute("Attention", *arrays, opset=23, is_causal=causal)
        assert_same(y, expected.numpy(), rtol=1e-10, atol=1e-10)
        if not causal:
            y = compute("FlexAttention", *arrays, domain="ai.onnx.preview", opset=1)
            assert_same(y, expected.numpy(), rtol=1e-10, atol=1e-10)
