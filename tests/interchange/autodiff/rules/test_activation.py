from tests.support.gradient_cases import case, each_case, normal

X = normal(3, 4) * 2
CASES = [
    *(case(name, X) for name in ("HardSwish", "Mish", "Relu", "Sigmoid", "Softplus", "Softsign")),
    *(case(name, X, alpha=0.7) for name in ("Celu", "Elu", "LeakyRelu", "ThresholdedRelu")),
    case("Selu", X, alpha=1.2, gamma=2.0),
    case("HardSigmoid", X, alpha=0.4, beta=0.3),
    case("Shrink", X, lambd=0.8, bias=0.3),
    case("PRelu", X, normal(4)),
    case("Swish", X, alpha=1.5, opset=24),
    case("Erf", X),
    case("Gelu", X, opset=20),
    case("Gelu", X, approximate="tanh", opset=20),
    case("GeGLU", X, normal(3, 4, seed=1), approximate="tanh", opset=29, onnxruntime=False),
    case("SwiGLU", X, normal(3, 4, seed=1), alpha=1.5, opset=28, onnxruntime=False),
    *(case(name, X, axis=axis) for name in ("Softmax", "LogSoftmax") for axis in (0, -1)),
    case("Softmax", normal(2, 3, 2), axis=1, opset=11),
]


@each_case(CASES)
def test_gradient(case, knowledge):
    case.check(knowledge)
