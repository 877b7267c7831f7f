"""Changes between two models that are easy to miss: unread weights, and element types."""

import numpy as np
import onnx
import pytest

import executor as ex
from tests.support.graphs import blamed, noted, parse

ROWS = 5000


def compare(first, second, **options):
    return ex.compare(first, second, backends=[], **options)


def lookup(table, before="", axis=""):
    code = onnx.helper.np_dtype_to_tensor_dtype(table.dtype)
    steps = f"{before} [lookup] y = Gather {axis} (table, {'i' if before else 'ids'})"
    model = parse(f"g (int64[n] ids) => (float[n] y) {{ {steps} }}")
    model.graph.output[0].type.tensor_type.elem_type = code
    model.graph.initializer.append(onnx.numpy_helper.from_array(table, "table"))
    return model


def tables(usual, odd, dtype):
    first = np.full(ROWS, usual, dtype)
    second = first.copy()
    second[-2] = odd  # An aimed sample reads the last row.
    return first, second


@pytest.mark.parametrize(
    ("usual", "odd", "dtype"),
    [
        (1, 2, np.float32),
        (2**60, 2**60 + 1, np.int64),
        (1, 2, np.uint8),
        (True, False, bool),
        ("cat", "dog", object),
    ],
)
def test_a_changed_row_that_no_sample_reads_is_found(usual, odd, dtype):
    first, second = map(lookup, tables(usual, odd, dtype))
    report = compare(first, second)
    assert blamed(report) == [("lookup", "model")]
    assert f"{odd!r} instead of {usual!r} at [{ROWS - 2}]" in report.faults[0].message
    report = compare(first, second, feeds={"ids": [1, 2]})
    assert (report.faults, noted(report, "unchecked")) == ([], ["lookup"])
    report = compare(first, first)
    assert (report.faults, noted(report, "unchecked")) == ([], [])


def test_a_default_that_is_spelled_out_does_not_hide_a_changed_row():
    first, second = tables(1, 2, np.int32)
    assert not compare(lookup(first), lookup(second, axis="<axis = 0>")).ok
    assert not noted(compare(lookup(first), lookup(first, axis="<axis = 0>")), "unchecked")


def test_a_narrower_table_must_hold_the_same_numbers():
    same, beyond = tables(1, 2**32 + 1, np.int64)
    assert compare(lookup(same), lookup(same.astype(np.int32))).ok
    assert not compare(lookup(beyond), lookup(beyond.astype(np.int32))).ok


def test_a_changed_row_in_a_rewritten_graph_is_noted():
    first, second = tables(1, 2, np.int32)
    models = lookup(first, "i = Abs(ids)"), lookup(second, "a = Abs(ids) i = Identity(a)")
    report = compare(*models)
    assert (report.faults, noted(report, "unchecked")) == ([], ["lookup"])


def test_a_table_of_another_size_is_noted():
    report = compare(lookup(np.ones(ROWS)), lookup(np.ones(ROWS + 1)))
    assert f"was float64[{ROWS}] and is float64[{ROWS + 1}]" in str(report)


def test_a_changed_number_is_found_on_either_side_of_its_operator():
    text = "g (int64[n] x) => (bool[n] y) <int64 k = {%d}> { y = Equal(%s) }"
    first = parse(text % (7777, "x, k"))
    assert compare(first, parse(text % (7777, "k, x"))).ok
    assert blamed(compare(first, parse(text % (7778, "k, x")))) == [("y", "model")]


def test_a_changed_weight_in_a_branch_that_never_ran_is_found():
    text = """g (float[4] x, bool c) => (float[4] y) <float k = {%d}> { y = If(c) <
        then_branch = t () => (float[4] p) { p = Mul(x, k) },
        else_branch = e () => (float[4] q) { q = Neg(x) }> }"""
    report = compare(parse(text % 2), parse(text % 3), feeds={"c": False})
    assert blamed(report) == [("p", "model")]


def test_another_way_to_write_a_shape_is_no_fault():
    text = "g (float[n,4] x) => (float[n,4] y) <int64[2] s = {%s}> { y = Reshape(x, s) }"
    report = compare(parse(text % "-1, 4"), parse(text % "0, 4"))
    assert (report.faults, noted(report, "unchecked")) == ([], ["y"])


@pytest.mark.parametrize(
    ("keys", "values", "ok"), [("1, 99", '"a", "c"', False), ("99, 1", '"b", "a"', True)]
)
def test_a_table_in_an_attribute_is_a_weight(keys, values, ok):
    def encoder(keys, values):
        model = parse(f"""g (int64[n] x) => (string[n] y) {{
            y = ai.onnx.ml.LabelEncoder <keys_int64s = [{keys}], values_strings = [{values}]> (x)
        }}""")
        model.opset_import.add(domain="ai.onnx.ml", version=2)
        return model

    assert compare(encoder("1, 99", '"a", "b"'), encoder(keys, values)).ok == ok


@pytest.mark.parametrize(
    ("first", "second", "x"),
    [
        ("float", "int64", 0.5),
        ("float", "int64", 1),
        ("int64", "float", 1),
        ("float", "bool", 2),
        ("float", "string", 1),
        ("string", "float", 1),
        ("uint8", "int8", 200),
        ("float", "float16", 1e6),
    ],
)
def test_an_output_of_another_type_is_a_fault_that_its_repro_shows(first, second, x, tmp_path):
    def cast(name):
        code = onnx.TensorProto.DataType.Value(name.upper())
        return parse(f"g (float[1] x) => ({name}[1] y) {{ y = Cast <to = {code}> (x) }}")

    report = compare(cast(first), cast(second), feeds={"x": [x]})
    assert blamed(report) == [("y", "model")]
    report.write_repro(folder := tmp_path / "repro")
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    assert blamed(compare(folder, None)) == [("y", "model")]


def test_expected_floats_stand_for_integers_only_where_they_are_whole():
    model = parse("g (int64[2] x) => (int64[2] y) { y = Neg(x) }")
    assert compare(model, lambda x: x * -1.0).ok
    assert blamed(compare(model, lambda x: 0.5 - x)) == [("y", "model")]
