import numpy as np

from tests.support.gradient_cases import case, each_case, normal, positive

Q, K, V = normal(2, 4, 3, 2), normal(2, 2, 3, 2), normal(2, 2, 3, 2, seed=1)
PAST = normal(2, 2, 2, 2), normal(2, 2, 2, 2, seed=1)
FLAT = normal(2, 3, 8), normal(2, 3, 4), normal(2, 3, 4, seed=1)
HEADS = {"q_num_heads": 4, "kv_num_heads": 2}
NEWEST = {"opset": 29, "onnxruntime": False, "order": 1}
CASES = [
    case("Attention", Q, K, V, is_causal=1, opset=23),
    case("Attention", Q, K, V, normal(3, 5), *PAST, softcap=2.0, outputs=4, opset=23, order=1),
    case("Attention", *FLAT, np.tri(3, dtype=bool), scale=0.3, opset=24, order=1, **HEADS),
    case("Attention", Q, K, V, None, None, None, [2, 3], opset=24, order=1),
    case("RotaryEmbedding", Q, normal(5, 1), positive(5, 1), [[0, 4, 4], [1, 2, 3]], opset=23),
    case(
        "RotaryEmbedding",
        *(FLAT[0], normal(2, 3, 1), positive(2, 3, 1)),
        num_heads=2,
        rotary_embedding_dim=2,
        interleaved=1,
        opset=23,
    ),
    case(
        "LinearAttention",
        *FLAT,
        None,
        -positive(2, 3, 2),
        positive(2, 3, 2),
        outputs=2,
        **HEADS,
        **NEWEST,
    ),
]


@each_case(CASES)
def test_gradient(case, knowledge):
    case.check(knowledge)
