import numpy as np

from tests.support.gradient_cases import case, each_case, floats

CASES = [
    case("Range", np.float32(0.5), np.float32(4), np.float32(0.8)),
    case("OneHot", [[0, -1], [2, 7]], 3, floats(0.5, 2), axis=1),
]


@each_case(CASES)
def test_gradient(case, knowledge):
    case.check(knowledge)
