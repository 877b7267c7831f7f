from tests.support.gradient_cases import case, each_case, floats, normal

X, SCALES, ROI = normal(1, 2, 5, 6), floats(1, 1, 1.7, 0.6), floats(0, 0, 0.2, -0.1, 1, 1, 1.2, 0.7)
COORDINATES = ("align_corners", "asymmetric", "half_pixel_symmetric", "pytorch_half_pixel")


def resize(*inputs, coordinates=None, **attributes):
    settings = {"coordinate_transformation_mode": coordinates, "opset": 19, **attributes}
    return case("Resize", X, *inputs, fixed=[1, 2], ranked=[2, 3], order=1, **settings)


CASES = [
    *(resize(None, SCALES, mode=mode) for mode in ("nearest", "linear", "cubic")),
    *(resize(None, None, [1, 2, 8, 3], mode="linear", coordinates=c) for c in COORDINATES),
    resize(None, None, [1, 2, 7, 4], nearest_mode="ceil"),
    resize(None, floats(1, 1, 1.1, 2), mode="linear"),
    resize(None, SCALES, mode="cubic", exclude_outside=1, cubic_coeff_a=-0.5),
    *(resize(None, None, [1, 2, 2, 9], mode=mode, antialias=1) for mode in ("linear", "cubic")),
    *(
        resize(ROI, None, [1, 2, 4, 5], mode=mode, coordinates="tf_crop_and_resize")
        for mode in ("nearest", "linear")
    ),
    *(
        resize(None, None, [9, 4], mode="linear", axes=[3, 2], keep_aspect_ratio_policy=policy)
        for policy in ("not_larger", "not_smaller")
    ),
    case("Resize", normal(1, 2, 9), None, floats(2.5), axes=[-1], mode="linear", fixed=[2]),
]


@each_case(CASES)
def test_gradient(case, knowledge):
    case.check(knowledge)
