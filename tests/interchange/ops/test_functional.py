"""The functions of neural networks, against PyTorch and against finite differences."""

import numpy as np
import pytest

import executor as ex
import interchange as ix
from interchange.builder.types import may_be_equal
from tests.support.expressions import placeholders
from tests.support.functional import CALLS, assert_all_close, run, with_gradients


@pytest.mark.peers
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("source", CALLS)
@pytest.mark.parametrize(
    ("dtype", "dynamic", "opset"),
    [("float32", True, 18), ("float32", False, 18), ("float32", True, 26), ("float64", False, 18)],
)
def test_values_and_gradients_match_pytorch(source, dtype, dynamic, opset):
    import torch

    arrays = [x.astype(dtype) if x.dtype.kind == "f" else x for x in CALLS[source]]
    tensors = [torch.tensor(x, requires_grad=x.dtype.kind == "f") for x in arrays]
    inputs, feeds = placeholders(arrays, dynamic=dynamic)
    ours, theirs = run(source, ix, ix, inputs), run(source, torch, torch.nn.functional, tensors)
    assert all(may_be_equal(a.shape, tuple(b.shape)) for a, b in zip(ours, theirs, strict=True))
    assert_all_close(*with_gradients(ours, inputs, theirs, tensors), feeds, opset, dtype)


# A `detach` makes the gradient differ from the slope.
@pytest.mark.parametrize("source", [source for source in CALLS if "detach" not in source])
def test_gradients_match_finite_differences(source):
    rng = np.random.default_rng(0)
    arrays = [x.astype("float64") if x.dtype.kind == "f" else x for x in CALLS[source]]
    inputs, feeds = placeholders(arrays)
    floats = [x for x in inputs if x.dtype.kind == "f"]
    total = sum(y.double().sin().sum() for y in run(source, ix, ix, inputs))
    total = total + sum(x.sum() * 0 for x in floats)
    slopes = {f"{x.name}_grad": g for x, g in zip(floats, ix.gradients(total, floats), strict=True)}
    session = ex.Session(ix.build({"total": total, **slopes}), "reference")
    moves = {x.name: rng.normal(size=feeds[x.name].shape) * 1e-6 for x in floats}

    def at(sign):
        return session.run(
            {p.name: feeds[p.name] + sign * moves.get(p.name, 0) for p in session.inputs}
        )

    found = sum(np.sum(g * moves[name[:-5]]) for name, g in at(0).items() if name != "total")
    assert found == pytest.approx((at(1)["total"] - at(-1)["total"]) / 2, rel=1e-4, abs=1e-12)
