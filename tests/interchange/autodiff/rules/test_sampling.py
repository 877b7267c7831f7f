from tests.support.gradient_cases import case, each_case, normal

X, GRID = normal(2, 2, 4, 5), normal(2, 3, 2, 2)
CASES = [
    *(
        case("GridSample", X, GRID, ranked=[0], order=1 + align, **settings)
        for mode, padding, align in [
            ("bilinear", "zeros", 0),
            ("bilinear", "border", 0),
            ("bilinear", "reflection", 1),
            ("bicubic", "zeros", 0),
            ("bicubic", "reflection", 0),
            ("nearest", "border", 0),
        ]
        for settings in [{"mode": mode, "padding_mode": padding, "align_corners": align}]
    ),
    case("GridSample", normal(1, 2, 3, 3, 4), normal(1, 2, 2, 2, 3) / 2, ranked=[1], opset=20),
    case("AffineGrid", normal(2, 2, 3), [2, 1, 3, 4], opset=20),
    case("AffineGrid", normal(1, 3, 4), [1, 1, 2, 3, 2], align_corners=1, opset=20),
    case("DeformConv", X, normal(3, 2, 2, 2), normal(2, 8, 3, 4), ranked=[1], opset=19),
    case(
        "DeformConv",
        *(X, normal(4, 1, 2, 2), normal(2, 16, 2, 4), normal(4), normal(2, 8, 2, 4)),
        group=2,
        offset_group=2,
        strides=[2, 1],
        dilations=[1, 2],
        pads=[1, 0, 0, 1],
        opset=19,
        order=1,
    ),
]


@each_case(CASES)
def test_gradient(case, knowledge):
    case.check(knowledge)
