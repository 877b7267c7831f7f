from tests.support.gradient_cases import case, each_case, normal, positive

X, SCALE, BIAS = normal(2, 4, 3, 2), normal(4), normal(4, seed=1)
STATISTICS = normal(4, seed=2), positive(4)
CASES = [
    case("LayerNormalization", normal(2, 3, 4), SCALE, BIAS, epsilon=0.1),
    case("LayerNormalization", X, normal(3, 2), axis=2, outputs=3),
    case("RMSNormalization", X, normal(3, 2), axis=-2, opset=23),
    case("InstanceNormalization", X, SCALE, BIAS, epsilon=0.01),
    case("GroupNormalization", X, SCALE, BIAS, num_groups=2, opset=21),
    case("BatchNormalization", X, SCALE, BIAS, *STATISTICS, epsilon=0.1),
    case("BatchNormalization", normal(3, 4), SCALE, BIAS, *STATISTICS),
    case("BatchNormalization", X, SCALE, BIAS, *STATISTICS, training_mode=1, outputs=3),
    case("MeanVarianceNormalization", X),
    case("MeanVarianceNormalization", X, axes=[1]),
    *(case("LpNormalization", X, axis=1, p=p) for p in (1, 2)),
    case("LRN", X, size=3, alpha=0.7, beta=0.6, bias=1.5),
    case("LRN", X, size=2, alpha=0.7, onnxruntime=False),
]


@each_case(CASES)
def test_gradient(case, knowledge):
    case.check(knowledge)
