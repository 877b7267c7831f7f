import onnx_ir as ir
import pytest

from tests.support.gradient_cases import case, each_case, normal
from tests.support.gradients import assert_gradients

X, W, B = normal(2, 4, 7, 6), normal(6, 4, 3, 2), normal(6)
GROUPED, SMALL = normal(6, 2, 3, 2), normal(2, 6, 3, 2)
CASES = [
    case("Conv", X, W, B, pads=[1, 0, 2, 1]),
    case("Conv", X, GROUPED, group=2, dilations=[2, 1], pads=[1, 1, 0, 0]),
    case("Conv", X, GROUPED, B, group=2, strides=[3, 2], dilations=[1, 2], pads=[0, 1, 1, 2]),
    case("Conv", X, W, auto_pad="SAME_LOWER", strides=[2, 3]),
    case("Conv", X, W, auto_pad="SAME_UPPER", kernel_shape=[3, 2]),
    case("Conv", X, normal(3, 4, 1, 1), ranked=[1]),
    case("Conv", X, normal(3, 4, 1, 1), strides=[2, 2], kernel_shape=[1, 1]),
    case("Conv", X, normal(3, 4, 1, 1), pads=[2, 0, 0, 1]),
    case("Conv", normal(2, 3, 9), normal(6, 1, 4), group=3, strides=[2], auto_pad="VALID"),
    case("Conv", normal(1, 2, 3, 4, 3), normal(2, 2, 2, 2, 2), strides=[1, 2, 1]),
    case("ConvTranspose", SMALL, W, normal(4), ranked=[1]),
    case("ConvTranspose", SMALL, GROUPED, group=2, strides=[2, 3], dilations=[2, 1]),
    case("ConvTranspose", SMALL, W, strides=[3, 2], pads=[1, 0, 0, 1], output_padding=[2, 1]),
    case("ConvTranspose", SMALL, W, strides=[2, 2], output_shape=[6, 5]),
    case("ConvTranspose", SMALL, W, strides=[2, 1], auto_pad="SAME_UPPER"),
    case("Col2Im", normal(2, 8, 9), [4, 5], [2, 2], dilations=[1, 2]),
    case("Col2Im", normal(1, 6, 12), [5, 4], [3, 2], strides=[2, 1], pads=[1, 0, 1, 1]),
    case(
        "CausalConvWithState",
        normal(2, 3, 4),
        normal(3, 1, 2),
        normal(3),
        normal(2, 3, 1),
        activation="silu",
        outputs=2,
        opset=29,
        onnxruntime=False,
        order=1,
    ),
]


@each_case(CASES)
def test_gradient(case, knowledge):
    case.check(knowledge)


@pytest.mark.parametrize("size", [7, 8, 9])
@pytest.mark.parametrize("stride", [2, 3])
@pytest.mark.parametrize("pads", [[0, 0], [1, 1], [0, 1], [2, 0], [1, 2]])
@pytest.mark.parametrize("op_type", ["Conv", "AveragePool", "LpPool"])
def test_a_strided_gradient_has_equal_pads_and_so_stays_on_cuda(op_type, pads, stride, size):
    inputs = [normal(1, 2, size), normal(2, 2, 3)][: 1 + (op_type == "Conv")]
    row = case(op_type, *inputs, kernel_shape=[3], strides=[stride], pads=pads)
    model, feeds, wrt = row.model("static")
    backward = ir.from_proto(assert_gradients(model, feeds, wrt=wrt))
    (node,) = (node for node in backward.graph if node.op_type == "ConvTranspose")
    before, after = node.attributes.get_ints("pads", (0, 0))
    assert before == after
    assert "auto_pad" not in node.attributes
