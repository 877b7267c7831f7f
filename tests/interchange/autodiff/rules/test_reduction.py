import numpy as np

from tests.support.gradient_cases import case, each_case, floats, positive

X, NONE = positive(2, 3, 4), np.zeros(0, np.int64)
NAMES = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"
ZEROS = floats([1, 2, 3, 4], [2, 0, 3, 5], [0, 3, 0, 2], [0, 0, 0, 2])
CASES = [
    *(case(f"Reduce{name}", X, [0, -1], keepdims=0) for name in NAMES.split()),
    *(case(f"Reduce{name}", X, [1]) for name in ("Mean", "Max")),
    *(case(f"Reduce{name}", X, keepdims=0) for name in ("Mean", "L2")),
    case("ReduceMean", X, NONE, keepdims=0),
    case("ReduceSumSquare", X, NONE, keepdims=0, noop_with_empty_axes=1),
    case("ReduceMean", X, axes=[1], keepdims=0, opset=11),
    case("ReduceProd", ZEROS, [1]),
    case("CumSum", X, 1),
    case("LogCumSumExp", X, axis=1, opset=29, onnxruntime=False),
    case("CumSum", X, -1, exclusive=1, reverse=1),
    case("CumProd", ZEROS, 1, opset=26),
    case("CumProd", ZEROS, -1, exclusive=1, reverse=1, opset=26),
]


@each_case(CASES)
def test_gradient(case, knowledge):
    case.check(knowledge)
