from tests.support.gradient_cases import case, each_case, normal

X = normal(3, 4)
CASES = [
    case("TopK", X, [2], axis=0, largest=0, outputs=2),
    case("Unique", X),
    case("Unique", X, axis=-1, sorted=0, outputs=4),
    case("Compress", X, [True, False, True], axis=-1),
    case("Compress", X, [False, True, False, False, True]),
]


@each_case(CASES)
def test_gradient(case, knowledge):
    case.check(knowledge)
