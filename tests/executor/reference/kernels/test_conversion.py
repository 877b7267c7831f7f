"""Casts."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import interchange as ix
from tests.support.draws import compute, draws, floats, ints, texts
from tests.support.nodes import assert_same, node_model, run_reference

ORDINARY = ["bool", "int8", "uint8", "int16", "int32", "int64", "uint64", "float16", "float32"]
CASTABLE = sorted(
    TensorProto.DataType.Value(name[len("tensor(") : -1].upper())
    for name in onnx.defs.get_schema("Cast").type_constraints[0].allowed_type_strs
)


def _code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _cast(x, dtype, **attributes):
    return compute("Cast", x, to=_code(dtype), opset=28, **attributes)


def test_cast_agrees_with_onnxruntime():
    for draw in draws(80):
        source, target = draw.choice(*ORDINARY), draw.choice(*ORDINARY)
        x = draw.array(draw.shape(), source)
        # A negative float has no defined unsigned value.
        x = np.abs(x) if "float" in source and "uint" in target else x
        draw.check("Cast", x, to=_code(target), opset=draw.choice(7, 13, 21))


@pytest.mark.parametrize("source", CASTABLE)
def test_one_survives_a_cast_between_any_two_types(source):
    chain = [code for target in CASTABLE for code in (source, target)] + [TensorProto.FLOAT]
    model, feeds = node_model("Identity", np.float32(1), opset=28)
    for i, code in enumerate(chain):
        model.graph.node.append(helper.make_node("Cast", [f"y{i}"], [f"y{i + 1}"], to=code))
        model.graph.output.append(helper.make_empty_tensor_value_info(f"y{i + 1}"))
    results = run_reference(model, feeds)[1:]
    assert [x.dtype for x in results] == list(map(helper.tensor_dtype_to_np_dtype, chain))
    assert_same(results[-1], np.float32(1))


def test_float64_is_rounded_once():
    """Through float32, these would first become ties and then round to even, the wrong way."""
    for dtype, step in ((ml_dtypes.bfloat16, 2**-7), (ml_dtypes.float8_e4m3fn, 2**-3)):
        x = np.array([1 + step / 2 + 2**-40, -1 - 1.5 * step + 2**-40, 1 + step / 2])
        assert _cast(x, dtype).astype(float).tolist() == [1 + step, -1 - step, 1]


def test_narrow_integers_wrap():
    assert _cast(ints(7, 8, -9, 2**40 + 1), ml_dtypes.int4).tolist() == [7, -8, 7, 1]


@pytest.mark.parametrize(
    ("round_mode", "expected"), [("up", [2, 2, 4]), ("down", [1, 1, 4]), ("nearest", [1, 2, 4])]
)
def test_rounding_to_a_power_of_two(round_mode, expected):
    actual = _cast(floats(1.25, 1.5, 4), ml_dtypes.float8_e8m0fnu, round_mode=round_mode)
    assert actual.astype(float).tolist() == expected


def test_a_power_of_two_out_of_range_saturates_or_is_nan():
    x = np.array([0, 1e-60, 1e60, np.inf, np.nan])
    assert _cast(x, ml_dtypes.float8_e8m0fnu).view(np.uint8).tolist() == [0, 0, 254, 254, 255]
    assert _cast(x, ml_dtypes.float8_e8m0fnu, saturate=0).view(np.uint8).tolist() == [255] * 5


def test_numbers_and_text():
    numbers, spelt = (
        floats(0.1, -2, np.inf, -np.inf, np.nan),
        texts("0.1", "-2", "INF", "-INF", "NaN"),
    )
    assert_same(_cast(numbers, object), spelt)
    assert_same(_cast(spelt, np.float32), numbers, rtol=0, atol=0)
    assert_same(
        _cast(texts("9007199254740993", "100.5", "-1E2"), np.int64), ints(2**53 + 1, 100, -100)
    )
    assert_same(_cast(texts(str(2**64 - 1)), np.uint64), np.array([2**64 - 1], np.uint64))
    assert_same(_cast(np.array([True, False]), object), texts("1", "0"))
    with pytest.raises(ix.Error, match="Hello"):
        _cast(texts("Hello"), np.float32)


@pytest.mark.parametrize("precision", [None, "float64"])
def test_bit_cast_means_the_model_s_own_float32(precision):
    bits = np.array([0x3FC00000], np.int32)
    to_bits = node_model("BitCast", floats(1.5), to=TensorProto.INT32, opset=26)
    assert_same(run_reference(*to_bits, precision=precision)[0], bits)
    from_bits = node_model("BitCast", bits, to=TensorProto.FLOAT, opset=26)
    assert run_reference(*from_bits, precision=precision)[0].tolist() == [1.5]


def test_bit_cast_refuses_another_width():
    with pytest.raises(ix.Error):
        compute("BitCast", floats(1, 2), to=TensorProto.DOUBLE, opset=26)


@pytest.mark.parametrize(
    ("dtype", "largest"), [(ml_dtypes.float8_e4m3fnuz, 240), (ml_dtypes.float8_e5m2fnuz, 57344)]
)
@pytest.mark.parametrize("opset", [19, 23, 24])
def test_infinity_saturates_in_the_fnuz_types_only_from_opset_24(dtype, largest, opset):
    x, limit = floats(np.inf, -np.inf, 1e9), largest if opset == 24 else np.nan
    expected = floats(limit, -limit, largest).astype(dtype)
    assert_same(compute("Cast", x, to=_code(dtype), opset=opset), expected)
    assert_same(compute("CastLike", x, expected, opset=opset), expected)
