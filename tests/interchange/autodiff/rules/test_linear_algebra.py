import numpy as np

from tests.support.gradient_cases import case, each_case, floats, normal

PRODUCTS = [
    ((2, 3), (3, 4)),
    ((2, 2, 3), (3, 4)),
    ((2, 3), (2, 3, 4)),
    ((2, 1, 2, 3), (3, 3, 4)),
    ((3,), (3,)),
    ((3,), (3, 4)),
    ((3,), (2, 3, 4)),
    ((2, 4, 3), (3,)),
]
NEWEST = {"opset": 29, "onnxruntime": False}
CASES = [
    *(case("MatMul", normal(*a), normal(*b, seed=1)) for a, b in PRODUCTS),
    case("Gemm", normal(2, 3), normal(3, 4)),
    case("Det", normal(2, 3, 3)),
    case("Det", normal(1, 1)),
    case("Det", normal(2, 9, 9)),
    case("Det", normal(10, 10) * (np.arange(10) != 3), order=1),
    case("Gemm", normal(2, 3, 2), normal(4, 3), normal(4), transA=1, transB=1, **NEWEST),
    case("Gemm", normal(3), normal(3, 4), transA=1, alpha=0.5, **NEWEST),
    case(
        "GroupedMatMul",
        normal(3, 2),
        normal(2, 2, 4),
        [[0, 1], [1, 1], [1, 0]],
        normal(2, 4),
        **NEWEST,
    ),
    case("Det", floats([1, 2, 3], [2, 4, 6], [0, 1, 5])),
    case("Gemm", normal(3, 2), normal(3, 4), normal(4), transA=1, alpha=0.5, beta=2.0),
    case("Gemm", normal(2, 3), normal(4, 3), normal(2, 1), transB=1),
    case("Gemm", normal(3, 2), normal(4, 3), normal(), transA=1, transB=1),
]


@each_case(CASES)
def test_gradient(case, knowledge):
    case.check(knowledge)
