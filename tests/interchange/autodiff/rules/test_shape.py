from tests.support.gradient_cases import case, each_case, normal

X = normal(2, 3, 4)
CASES = [
    case("Identity", X),
    case("Reshape", X, [0, -1, 2]),
    case("Flatten", X, axis=-1),
    case("Squeeze", normal(2, 1, 3), [1]),
    case("Squeeze", normal(1, 2, 1)),
    case("Unsqueeze", X, [-1, 1]),
    case("Transpose", X),
    case("Transpose", X, perm=[1, 2, 0]),
    case("Expand", normal(3, 1), [2, 1, 4]),
    case("Concat", X, normal(2, 1, 4), normal(2, 0, 4), axis=-2),
    case("Split", X, [1, 3], axis=-1, outputs=2),
    case("Split", X, axis=1, num_outputs=2, outputs=2),
    case("Tile", X, [2, 1, 3]),
    case("SpaceToDepth", normal(1, 2, 4, 6), blocksize=2),
    case("SpaceToDepth", normal(1, 2, 4, 6), blocksize=2, mode="CRD", opset=28),
    *(case("DepthToSpace", normal(2, 8, 2, 3), blocksize=2, mode=m) for m in ("DCR", "CRD")),
    case("Trilu", X, 1, upper=0),
    case("ReverseSequence", X, [3, 1], batch_axis=0, time_axis=1),
]


@each_case(CASES)
def test_gradient(case, knowledge):
    case.check(knowledge)
