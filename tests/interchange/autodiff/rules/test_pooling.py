from tests.support.gradient_cases import case, each_case, normal

X = normal(2, 2, 6, 5)
WINDOWS = [
    {"kernel_shape": [3, 2]},
    {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 0, 1, 2]},
    {"kernel_shape": [3, 2], "strides": [2, 2], "ceil_mode": 1},
    {"kernel_shape": [2, 2], "strides": [1, 2], "auto_pad": "SAME_LOWER"},
    {"kernel_shape": [2, 2], "dilations": [2, 3]},
]
CASES = [
    *(case(name, X, opset=19, **w) for name in ("MaxPool", "AveragePool") for w in WINDOWS),
    *(case("AveragePool", X, count_include_pad=1, **w) for w in WINDOWS[1:4]),
    case("MaxPool", normal(1, 2, 7), kernel_shape=[3], outputs=2),
    case("MaxPool", X, kernel_shape=[2, 2], storage_order=1, outputs=2),
    *(case("LpPool", X, p=p, **w) for p, w in zip((1, 2, 3), WINDOWS, strict=False)),
    case("MaxUnpool", normal(1, 1, 3), [[[1, 1, 3]]], kernel_shape=[2]),
    case("MaxUnpool", normal(1, 1, 2), [[[0, 3]]], [1, 1, 5], kernel_shape=[2], strides=[2]),
    case("GlobalAveragePool", X),
    case("GlobalMaxPool", X),
    *(case("GlobalLpPool", X, p=p) for p in (1, 2, 3)),
]


@each_case(CASES)
def test_gradient(case, knowledge):
    case.check(knowledge)
