import numpy as np

from tests.support.gradient_cases import case, each_case, floats, normal

X, BOXES = (
    normal(2, 2, 6, 7),
    floats([0.7, 1.1, 5.3, 4.4], [-1.6, 2.3, 9.1, 2.9], [1.2, 0.4, 2.5, 5.3]),
)
BINS = {"output_height": 2, "output_width": 3, "order": 1}
CASES = [
    case("RoiAlign", X, BOXES, [1, 0, 1], **BINS),
    case("RoiAlign", X, BOXES, [1, 0, 1], mode="max", **BINS),
    case("RoiAlign", X, BOXES, [0, 0, 1], sampling_ratio=2, spatial_scale=0.8, opset=10, **BINS),
    case(
        "MaxRoiPool",
        X,
        np.c_[floats(1, 0, 1), BOXES],
        fixed=[1],
        pooled_shape=[2, 3],
        spatial_scale=0.9,
    ),
]


@each_case(CASES)
def test_gradient(case, knowledge):
    case.check(knowledge)
