from tests.support.gradient_cases import case, each_case, normal

REAL, COMPLEX = normal(2, 6, 1), normal(2, 5, 3, 2)
CASES = [
    case("DFT", REAL, axis=1),
    case("DFT", REAL, 8, axis=1, onesided=1),
    case("DFT", REAL, 5, -2, onesided=1, opset=20),
    case("DFT", COMPLEX, None, 1, inverse=1, opset=20),
    case("DFT", COMPLEX, 4, opset=20),
    case("DFT", COMPLEX, None, 1, inverse=1, onesided=1, opset=20),
    case("DFT", COMPLEX, 7, 1, inverse=1, onesided=1, opset=20),
    case("STFT", normal(2, 15, 1), 3, normal(4)),
    case("STFT", normal(1, 12, 2), 2, None, 5, onesided=0),
]


@each_case(CASES)
def test_gradient(case, knowledge):
    case.check(knowledge)
