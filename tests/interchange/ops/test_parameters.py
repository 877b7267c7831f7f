"""`backward`, `.grad`, and the in-place forms."""

import inspect

import numpy as np
import pytest

import executor as ex
import interchange as ix
from interchange.ops.methods.in_place import InPlaceMethods
from tests.support.expressions import assert_computes


def f32(*numbers):
    return np.float32(numbers)


def test_gradients_accumulate_until_they_are_cleared():
    w = ix.parameter([1.0, 2.0])
    assert w.grad is None
    (w * w).sum().backward()
    first = w.grad
    (3 * w).backward([1, 10])
    assert_computes([first, w.grad], [f32(2, 4), f32(5, 34)])
    w.grad.zero_()
    w[:1].backward()
    assert_computes(w.grad, f32(1, 0))
    w.grad = None
    assert w.grad is None


def test_the_sign_of_copysign_has_a_gradient_of_zeros():
    a, b = ix.parameter([2.0, -3.0, 4.0]), ix.parameter([-1.0, 0.0, -0.0])
    a.copysign(b).sum().backward()
    assert_computes([a.grad, b.grad], [f32(-1, -1, -1), f32(0, 0, 0)])


def test_uniform_takes_its_bounds_under_pytorchs_names():
    drawn = ex.evaluate(ix.parameter(np.zeros(200)).uniform_(to=5, **{"from": 3}))
    assert 3 <= drawn.min() < 3.5 < 4.5 < drawn.max() <= 5
    with pytest.raises(ix.BuildError, match="not 'high'"):
        ix.parameter(0.0).uniform_(high=2)


def test_only_leaves_that_require_a_gradient_get_one():
    w, unused = ix.parameter([2.0]), ix.parameter([2.0])
    frozen, fixed = ix.parameter([3.0], requires_grad=False), ix.constant([5.0])
    x = ix.input("x", "float32", [1], requires_grad=True)
    other = ix.input("other", "float32", [1])
    hidden = w * x
    (hidden * frozen * fixed * other * unused.detach()).backward()
    assert [value.grad for value in (unused, frozen, fixed, other, hidden)] == [None] * 5
    assert_computes([w.grad, x.grad], [f32(210), f32(60)], {"x": f32(7), "other": f32(1)})


def test_requires_grad_follows_the_float_operands():
    w, c = ix.parameter([1.0]), ix.constant([1.0])
    assert [x.requires_grad for x in (w, w + c, w.floor())] == [True] * 3
    assert [x.requires_grad for x in (c, w.detach(), (w > 0).float(), ix.ones_like(w))] == [
        False
    ] * 4
    start = (c * 3).requires_grad_()
    start.square().backward()
    assert_computes(start.grad, f32(6))


def test_requires_grad_decides_what_a_file_counts_as_weights():
    w, frozen = ix.parameter([1.0], "w"), ix.parameter([2.0], "frozen")
    frozen.requires_grad = False
    backward = ix.grad(ix.build({"loss": (w * frozen).sum()}))
    assert [value.name for value in backward.graph.outputs] == ["loss", "w_grad"]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda w: w.backward(), "not a scalar"),
        (lambda w: w.backward([1.0]), r"must be float32\[2\], like the value, not float32\[1\]"),
        (lambda w: w.detach().sum().backward(), "nothing that requires a gradient"),
        (lambda w: w.long().requires_grad_(), "only floats"),
        (lambda w: (w * 2).requires_grad_(False), "detach"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(ix.GradientError, match=message):
        mistake(ix.parameter([1.0, 2.0]))


def test_in_place_forms_repoint_the_handle_and_leave_earlier_expressions():
    x = alias = ix.constant([1.0, 2.0])
    earlier, view = x * 10, x.reshape(2)
    x += 1
    assert x.mul_(2).sub_(1, alpha=3) is x is alias
    assert_computes([alias, earlier, view], [f32(1, 3), f32(10, 20), f32(1, 2)])


@pytest.mark.parametrize(
    "name", [name for name in vars(InPlaceMethods) if hasattr(ix, name[:-1]) and name[0] != "_"]
)
def test_each_in_place_form_is_its_function(name):
    extra = {"masked_fill_": (True, 2), "transpose_": (0, 1), "cumsum_": (0,), "unsqueeze_": (0,)}
    extra |= {"uniform_": (1, 1), "normal_": (1, 0)}
    extra |= {"cumprod_": (0,), "masked_scatter_": ([True, False], [7.0, 8.0])}
    extra |= dict.fromkeys(["index_add_", "index_copy_"], (0, [1], [[7.0, 8.0]]))
    extra |= dict.fromkeys(["scatter_", "scatter_add_"], (0, [[1]], [[7.0]]))
    extra |= {"index_fill_": (0, [1], 7), "scatter_reduce_": (0, [[1]], [[7.0]], "prod")}
    is_binary = {"other", "exponent", "min"} & {
        *inspect.signature(getattr(ix, name[:-1])).parameters
    }
    arguments = extra.get(name, (0.5,) if is_binary else ())
    x = ix.constant([[0.3, 0.5], [0.9, 1.0]])
    if name in ("uniform_", "normal_"):
        expected = ix.ones_like(x)
    else:
        expected = getattr(ix, name[:-1])(x, *arguments).float()
    assert getattr(x, name)(*arguments) is x
    np.testing.assert_array_equal(*ex.evaluate([x, expected]))


def test_an_update_in_place_keeps_a_parameter_a_leaf():
    w = ix.parameter([4.0], "w")
    for _ in range(3):
        w.grad = None
        (w * w).backward()
        w -= 0.25 * w.grad
    assert w.requires_grad
    assert_computes([w, w.grad], [f32(0.5), f32(2)])


def test_in_place_forms_on_other_handles_are_differentiated_through():
    w, frozen = ix.parameter([1.0]), ix.parameter([1.0], requires_grad=False)
    same = w.float()
    same *= 3
    frozen += same
    frozen.backward()
    assert_computes([w, w.grad], [f32(1), f32(3)])


def test_initialising_a_parameter_stores_new_weights():
    def program():
        w, v = (ix.parameter(np.zeros(4000, np.float32), name) for name in "wv")
        before = w + 0
        w.uniform_(2, 3)
        v.normal_(5, 0.1)
        return ix.build({"before": before, "after": w + 0, "sum": (w * v).sum()})

    model = program()
    assert ix.to_proto(model).SerializeToString() == ix.to_proto(program()).SerializeToString()
    w, v = (model.graph.initializers[name].const_value.numpy() for name in "wv")
    assert 2 <= w.min() < 2.01
    assert 2.99 < w.max() <= 3
    assert (v.mean(), v.std()) == pytest.approx((5, 0.1), abs=0.01)
    results = ex.Session(ix.grad(model, of="sum")).run({})
    np.testing.assert_array_equal(results["before"], 0)
    np.testing.assert_array_equal(results["w_grad"], v)


def test_unnamed_parameters_are_not_initialised_alike():
    a, b = ex.evaluate([ix.parameter(np.zeros(3)).uniform_() for _ in range(2)])
    assert not np.array_equal(a, b)


def test_filling_a_value_of_dynamic_shape():
    x = ix.input("x", "float32", ["n"])
    found = [x.clone().zero_(), x.clone().fill_(3), x.clone().copy_(x.sum()), x.clone().detach_()]
    assert_computes(found, [f32(0, 0), f32(3, 3), f32(3, 3), f32(1, 2)], {"x": f32(1, 2)})
    assert ex.evaluate(x.clone().uniform_(1, 2), {"x": np.zeros(99, np.float32)}).min() >= 1


@pytest.mark.peers
def test_a_hand_written_training_loop_matches_pytorch():
    import torch

    rng = np.random.default_rng(0)
    start, x, y = rng.normal(size=(2, 3)), rng.normal(size=(5, 3)), rng.normal(size=(5, 2))
    ours, theirs = ix.parameter(start), torch.tensor(start, requires_grad=True)
    for w, lift in ((ours, ix.constant), (theirs, torch.tensor)):
        for _ in range(4):
            ((lift(x) @ w.T).tanh() - lift(y)).square().mean().backward()
            w.norm().backward()
            with torch.no_grad():
                w.sub_(w.grad, alpha=0.1)
                w.grad.mul_(0.5)
    expected = [theirs.detach().numpy(), theirs.grad.numpy()]
    assert_computes([ours, ours.grad], expected, rtol=1e-12, atol=0)
