import numpy as np
import pytest

import executor as ex
import interchange as ix

x = ix.input("x", "float32", ["n"])
FEEDS = {"x": np.float32([1, 2])}


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_one_value_gives_an_array_and_several_give_a_list(backend):
    assert ex.evaluate(x.sum(), FEEDS, backend) == 3
    results = ex.evaluate((x, x, x * 2, 5), FEEDS, backend)
    assert [result.tolist() for result in results] == [[1, 2], [1, 2], [2, 4], 5]
    assert ex.evaluate([], backend=backend) == []


def test_feeds_may_be_keyed_by_value_and_hold_more_than_is_needed():
    assert ex.evaluate(x.amax(), {x: [4, 3], "other": [0]}) == 4


def test_a_misspelt_or_missing_feed_is_named():
    for feeds in (None, {"xx": [1]}):
        with pytest.raises(ix.InputError, match="'x'"):
            ex.evaluate(x, feeds)


def test_the_opset_rises_to_what_the_expression_needs():
    assert ex.evaluate(ix.op.gelu(x), FEEDS, "cpu") == pytest.approx([0.841345, 1.9545], 1e-5)


def test_settings_reach_the_session():
    assert ex.evaluate(x / 3, FEEDS, precision="float64")[0] == 1 / 3


def test_values_that_are_computed_together_share_their_draws():
    noise = ix.randn(3)
    np.testing.assert_array_equal(*ex.evaluate([noise, noise + 0]))


def test_a_gradient_that_is_not_there_is_explained():
    with pytest.raises(ix.InputError, match="until `backward`"):
        ex.evaluate(ix.parameter(1.0).grad)
