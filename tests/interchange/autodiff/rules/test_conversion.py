import numpy as np

from tests.support.gradient_cases import case, each_case, normal

X = normal(2, 3)
CASES = [case("Cast", X, to=11), case("CastLike", X, np.float64(0), fixed=[1])]


@each_case(CASES)
def test_gradient(case, knowledge):
    case.check(knowledge)
