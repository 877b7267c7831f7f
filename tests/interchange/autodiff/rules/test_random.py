import numpy as np
import pytest

import executor as ex
import interchange as ix
from interchange import op


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_dropout_uses_its_own_mask(backend):
    x, training = ix.input("x", "float32", [200]), ix.input("training", "bool", [])
    session = ex.Session(ix.grad(ix.build({"y": op.dropout(x, 0.75, training)}), wrt="x"), backend)
    ones = np.ones(200, np.float32)
    for trains, values in [(True, {0, 4}), (False, {1})]:
        results = session.run({"x": ones, "y_grad": ones, "training": np.array(trains)})
        assert set(results["y"]) == values
        np.testing.assert_array_equal(results["x_grad"], results["y"])
