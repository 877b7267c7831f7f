import numpy as np

from tests.support.gradient_cases import case, each_case, floats, normal

X, AT = normal(3, 4), np.array([[0, -1, 3], [2, 2, 2]])
ROWS = np.array([[0], [-1], [2]])
CASES = [
    *(case("Gather", normal(4, 4, 4), AT, axis=axis) for axis in (0, 1, -1)),
    case("Gather", X, -1, axis=1),
    case("Gather", normal(5000, 2), [[7, -1], [4999, 7]]),
    case("Gather", X, np.int32([1, 1])),
    case("Gather", X, np.zeros(0, np.int64)),
    case("GatherElements", X, AT, axis=-1),
    case("GatherND", X, [[0, -1], [0, 3], [2, 1]]),
    case("GatherND", normal(2, 3, 2), [[[1], [1]], [[-1], [0]]], batch_dims=1),
    *(
        case("ScatterElements", X, AT, normal(2, 3), axis=1, reduction=reduction)
        for reduction in ("none", "add", "mul", "max", "min")
    ),
    case("ScatterElements", X, AT, floats([2, 0, 3], [0, 2, 0]), axis=1, reduction="mul"),
    case(
        "ScatterElements",
        X,
        AT,
        normal(2, 3),
        axis=1,
        reduction="mean",
        opset=29,
        onnxruntime=False,
    ),
    case("ScatterND", X, ROWS[:2], normal(2, 4)),
    *(
        case("ScatterND", X, ROWS, normal(3, 4, seed=1), reduction=reduction)
        for reduction in ("add", "mul", "max")
    ),
    case("TensorScatter", normal(2, 4, 3), normal(2, 2, 3), [0, 2], opset=24),
    case("TensorScatter", normal(2, 4, 3), normal(2, 2, 3), [3, 1], mode="circular", opset=24),
]


@each_case(CASES)
def test_gradient(case, knowledge):
    case.check(knowledge)
