import numpy as np

from tests.support.gradient_cases import case, each_case, floats, normal, positive

X, P = normal(2, 3), positive(2, 3)
UNARY = "Abs Asinh Atan Cos Cosh Exp Neg Sin Sinh Tan Tanh"
SHAPES = [((2, 1, 3), (4, 1)), ((), (2, 3))]
CASES = [
    *(case(name, X) for name in UNARY.split()),
    *(case(name, P) for name in ("Log", "Reciprocal", "Sqrt")),
    *(case(name, np.tanh(X) * 0.9) for name in ("Acos", "Asin", "Atanh")),
    *(case(name, P, opset=29, onnxruntime=False) for name in ("Expm1", "Log1p")),
    case("Acosh", P + 1),
    *(
        case(name, positive(*a), positive(*b, seed=1))
        for name in ("Add", "Sub", "Mul", "Div", "Pow")
        for a, b in SHAPES
    ),
    *(case(name, X, normal(3), normal(2, 1)) for name in ("Max", "Mean", "Min", "Sum")),
    case("Max", X),
    case("Mod", X * 5, positive(3), fmod=1),
    case("Mod", X * 5, normal(3), opset=28, onnxruntime=False),
    case("Pow", X, np.float32(2), fixed=[1]),
    case("Pow", floats(0, -1, 2, 0), np.array([0, 3, 2, 1])),
    case("Clip", X, np.float32(-0.4), np.float32(0.6)),
    case("Clip", X, np.float32(0.7), np.float32(0.1)),
    case("Clip", X, None, np.float32(0.1)),
    case("Clip", X, np.float32(0.1)),
    case("Where", normal(2, 1) > 0, normal(3), normal(4, 1, 1)),
]


@each_case(CASES)
def test_gradient(case, knowledge):
    case.check(knowledge)
