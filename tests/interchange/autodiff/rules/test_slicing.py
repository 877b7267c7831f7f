import numpy as np

from tests.support.gradient_cases import case, each_case, normal

X = normal(3, 4, 5)
CASES = [
    case("Slice", X, [1, -3], [2, 100]),
    case("Slice", X, [-100, 7], [-1, 9], [-1, 1]),
    case("Slice", X, [-1, 0, 1], [-100, 5, 3], [1, 2, 0], [-2, 3, 1]),
    case("Slice", X, np.int32([4]), np.int32([0]), np.int32([2]), np.int32([-1])),
    case("Pad", X, [0, 1, 2, 1, -1, 0], np.float32(0.5)),
    case("Pad", X, [1, 2], None, [-1]),
    *(case("Pad", X, [0, 2, 1, 1, 0, 3], mode=m, opset=19) for m in ("reflect", "edge", "wrap")),
    case("Pad", X, [2, -1], None, [-1], mode="edge"),
    case("CenterCropPad", X, [6, 1, 5], ranked=[1]),
    case("CenterCropPad", X, [2, 7], axes=[-1, 1]),
]


@each_case(CASES)
def test_gradient(case, knowledge):
    case.check(knowledge)
