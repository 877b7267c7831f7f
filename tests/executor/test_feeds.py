import ml_dtypes
import numpy as np
import pytest

import executor as ex
import interchange as ix
from tests.support.nodes import assert_same
from tests.support.sample_models import identity, parse

backends = pytest.mark.parametrize("backend", ["reference", "cpu"])
GRID = np.arange(6, dtype=np.float32).reshape(2, 3)
PAIR = parse("""g (float[batch,3] values, int32[batch] lengths) => (float[batch,3] y) {
    y = Neg(values)
}""")


def passed(declared, feed, backend="reference"):
    return ex.Session(identity(declared), backend).run({"x": feed})["y"]


@backends
@pytest.mark.parametrize(
    ("declared", "feed", "expected"),
    [
        ("float[2,3]", GRID.tolist(), GRID),
        ("float[2,3]", GRID.astype(np.float64), GRID),
        ("float[2,3]", GRID.astype(">f4"), GRID),
        ("float[2,3]", GRID.astype(">i8"), GRID),
        ("float[2,3]", GRID.astype(ml_dtypes.bfloat16), GRID),
        ("float[2,3]", np.asfortranarray(GRID), GRID),
        ("float[2,3]", np.ma.array(GRID), GRID),
        ("float[2,2]", GRID[::-1, ::2], np.float32([[3, 5], [0, 2]])),
        ("float[n]", [np.inf, np.nan, 3.4028235e38], np.float32([np.inf, np.nan, 3.4028235e38])),
        ("float", 2, np.float32(2)),
        ("float16[n]", [0.5], np.float16([0.5])),
        ("int32[n]", np.int64([-(2**31), 5]), np.int32([-(2**31), 5])),
        ("int64[n]", [2**53 + 1, 2.0], np.int64([2**53 + 1, 2])),
        ("uint64[n]", [2**64 - 1], np.uint64([2**64 - 1])),
        ("int64[n]", [], np.int64([])),
        ("int64[n]", np.array([True, False]), np.int64([1, 0])),
        ("bool[n]", [1, 0], np.array([True, False])),
        ("string[n]", ["é", b"b"], np.array(["é", "b"], object)),
        ("string[n]", np.array(["a", "bc"]), np.array(["a", "bc"], object)),
        ("string", "text", np.array("text", object)),
    ],
)
def test_feeds_are_converted(declared, feed, expected, backend):
    assert_same(passed(declared, feed, backend), expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("declared", "feed", "message"),
    [
        ("int32[n]", [1, 2.5], "must be int32, but holds 2.5, which is not a whole number"),
        ("int64[n]", np.array([np.nan]), "nan, which is not a whole number"),
        ("int32[n]", np.array([2**31]), "2147483648, which is outside"),
        ("int64[n]", np.array([2.0**63]), "outside"),
        ("int64[n]", [10**30], "outside"),
        ("uint8[n]", np.int8([-1]), "-1, which is outside 0 to 255"),
        ("int4[n]", [8], "outside -8 to 7"),
        ("bool[n]", [2], "outside 0 to 1"),
        ("float[n]", [1e39], "overflows"),
        ("float[n]", [10**400], "overflows"),
        ("float16[n]", [70000], "overflows"),
        ("float4e2m1[n]", [100.0], "overflows"),
        ("float[n]", [1 + 2j], "not real"),
        ("float[n]", ["1.5"], "'1.5', which is not a number"),
        ("float[n]", [1, None], "None, which is not a number"),
        ("float", None, "None, which is not a number"),
        ("float[n]", np.ma.array([1, 2], mask=[0, 1]), "masked"),
        ("float[n,m]", [[1, 2], [3]], "rows differ in length"),
        ("string[n]", [1], "must be UTF-8 strings"),
        ("float[n,3]", np.zeros(3), r"be float32\[n,3\], but is float64\[3\]. Add a first axis"),
        ("float[n,3]", np.zeros((2, 3, 1)), "rank 2, not 3"),
        ("float[n,4]", GRID, r"float32\[n,4\], but is float32\[2,3\]. Axis 1 needs size 4"),
    ],
)
def test_a_change_of_meaning_is_refused(declared, feed, message):
    with pytest.raises(ix.InputError, match=f"Input 'x' .*{message}"):
        passed(declared, feed)


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"values": GRID, "lenghts": [3, 3]}, "no input 'lenghts'. Did you mean 'lengths'"),
        ({"values": GRID}, r"'lengths' \(int32\[batch\]\)"),
        ({"values": GRID, "lengths": [1, 2, 3]}, r"'batch'.*float32\[2,3\].*int32\[3\]"),
        ([GRID], "cannot be list"),
    ],
)
def test_feeds_that_do_not_suit_the_model(feeds, message):
    with pytest.raises(ix.InputError, match=message):
        ex.Session(PAIR).run(feeds)


def test_dimension_names_can_be_ignored():
    session = ex.Session(PAIR, match_dimensions=False)
    for either in (session, session.with_model(PAIR)):
        assert_same(either.run({"values": GRID, "lengths": [1]})["y"], -GRID)


def test_a_remembered_layout_lets_nothing_else_through():
    session = ex.Session(PAIR, "reference")
    good = {"values": GRID, "lengths": np.int32([3, 3])}
    for change in ({"lengths": np.int32([3])}, {"lengths": np.float32([0.5, 1])}, {"extra": GRID}):
        assert_same(session.run(good)["y"], -GRID)
        with pytest.raises(ix.InputError):
            session.run(good | change)


@backends
def test_sequences_and_optionals(backend):
    model = parse("""g (seq(float[n]) items, optional(float) extra) => (float[m] all, bool has) {
        all = ConcatFromSequence <axis = 0> (items)
        has = OptionalHasElement(extra)
    }""")
    session = ex.Session(model, backend)
    for extra, has in (({}, False), ({"extra": None}, False), ({"extra": 1}, True)):
        results = session.run({"items": ([1, 2], np.float64([3]))} | extra)
        assert_same(results["all"], np.float32([1, 2, 3]))
        assert results["has"] == has
    with pytest.raises(ix.InputError, match=r"'items\[1\]' must be float32\[n\]"):
        session.run({"items": [[1], [[2]]]})
    with pytest.raises(ix.InputError, match="takes a list, not int"):
        session.run({"items": 3})


@backends
def test_an_index_out_of_range_names_the_node(backend):
    model = parse("g (float[2,3] table, int64[n] ids) => (float[n,3] y) { y = Gather(table, ids) }")
    model.graph.node[0].name = "embedding"
    with pytest.raises(ix.ExecutionError, match="embedding"):
        ex.Session(model, backend).run({"table": GRID, "ids": [0, 7]})


@pytest.mark.parametrize(
    "setting", [{"threads": 0}, {"threads": 2**40}, {"threads": "2"}, {"seed": -1}, {"seed": 0.5}]
)
def test_bad_settings(setting):
    with pytest.raises(ix.InputError, match="must be an integer"):
        ex.Session(PAIR, **setting)


@pytest.mark.peers
def test_pytorch_tensors_are_converted():
    import torch

    grid = torch.tensor(GRID)
    for feed in (
        grid,
        grid.clone().requires_grad_(),
        grid.bfloat16(),
        grid.long(),
        grid.T.clone().T,
    ):
        assert_same(passed("float[2,3]", feed, "cpu"), GRID)
