"""Each mistake raises at the calling line, and says what was expected and what was given."""

import re

import numpy as np
import pytest

import interchange as ix

x = ix.input("x", "float32", [2, 3])
rows = ix.input("rows", "float32", ["batch", None])
ids = ix.input("ids", "int64", [4])
image = ix.input("image", "float32", [1, 3, 8, 8])


def ones(*shape):
    return ix.constant(np.ones(shape, np.float32))


MISTAKES = [
    (lambda: x + ones(4), "Add(float32[2,3], float32[4])"),
    (lambda: x @ x, "MatMul(float32[2,3], float32[2,3])"),
    (lambda: x.hypot(ones(4)), "float32[4]"),
    (lambda: x.T @ x.double(), "one element type, but got float32[3,2], float64[2,3]"),
    (lambda: x + "text", "Expected numbers or bools"),
    (lambda: x + None, "NoneType"),
    (lambda: x.sum(0, None), "keepdim must be True or False, not None"),
    (lambda: x.argmax(None, "no"), "keepdim must be True or False"),
    (lambda: x.std(correction="1"), "correction must be a number"),
    (lambda: x.round(decimals=None), "decimals must be an integer"),
    (lambda: ix.einsum("ij"), "at least one operand"),
    (lambda: ix.solve_triangular(ones(2, 2), x, upper="U"), "upper must be True or False"),
    (lambda: ix.cond(True, x, x), "true_fn must be a Python function, not Value"),
    (lambda: ix.while_loop(True, ix.neg, x), "cond_fn must be a Python function"),
    (lambda: ix.scan(None, 0.0, x), "combine_fn must be a Python function"),
    (lambda: ix.input("a", None, [1]), "None is not an element type"),
    (lambda: ix.build({"y": x}, metadata="a=b"), "metadata must be a mapping"),
    (lambda: x.mm(ones(3)), "two matrices, but got float32[2,3] and float32[3]"),
    (lambda: ix.linear(x, ones(3, 4)), "[out, in] and a bias [out], but got float32[2,3], float"),
    (lambda: ix.linear(x, ones(4, 3), ones(3)), "float32[4,3], float32[3]"),
    (lambda: ix.einsum("ij,jk->ik", x, x), "one dimension is both 3 and 2"),
    (lambda: ix.einsum("ijk->i", x), "'ijk' does not match the rank of float32[2,3]"),
    (lambda: ix.einsum("ij->k", x), "'k' must be in an input"),
    (lambda: ix.einsum("ij,jk", x), "2 terms for 1 operands"),
    (lambda: ix.conv2d(image, ones(4, 2, 3, 3)), "but got float32[1,3,8,8], float32[4,2,3,3]"),
    (lambda: ix.conv2d(image, ones(4, 3, 3, 3), ones(3)), "a bias [out]"),
    (lambda: ix.conv2d(image, ones(4, 3, 9, 3)), "spans [9, 3] does not fit"),
    (lambda: ix.conv2d(image, ones(4, 3, 3, 3), stride=0), "stride must be 1 or 2 integers"),
    (lambda: ix.conv2d(image, ones(4, 3, 3, 3), padding="full"), "not 'full'"),
    (lambda: ix.conv2d(image, ones(4, 3, 3, 3), stride=2, padding="same"), "a stride of 1"),
    (lambda: ix.cholesky(x), "square matrices, but got float32[2,3]"),
    (lambda: ix.solve_triangular(ones(3, 3), x, upper=True), "as many rows, not float32[2,3]"),
    (lambda: x.sum(2), "float32[2,3] has no dimension 2: use -2 to 1"),
    (lambda: x.sum([1, -1]), "twice"),
    (lambda: x.sum(1.0), "must be an integer, not 1.0"),
    (lambda: ids.mean(), "mean needs floats, not int64[4]"),
    (lambda: x.norm("nuc"), "a number or 'fro'"),
    (lambda: x.var(unbiased=True, correction=0), "only one of"),
    (lambda: x.reshape(4, 2), "Cannot reshape float32[2,3] to [4, 2]"),
    (lambda: x.reshape(4, -1), "float32[2,3]"),
    (lambda: x.reshape(-1, -1), "float32[2,3]"),
    (lambda: x.reshape_as(ids), "Cannot reshape float32[2,3] to [4]"),
    (lambda: rows.reshape(rows.shape), "Use `value.size(dim)`"),
    (lambda: x.expand(2, 4), "Cannot expand float32[2,3] to [2, 4]"),
    (lambda: x.expand(2, 1), "Cannot expand"),
    (lambda: x.expand(-1, 2, 3), "Cannot expand"),
    (lambda: x.permute(0), "2 dimensions to permute"),
    (lambda: image.t(), "at most 2 dimensions"),
    (lambda: ix.cat([x, ones(2, 4)]), "float32[2,3], float32[2,4]"),
    (lambda: ix.cat([]), "non-empty list"),
    (lambda: ix.stack([x, ones(3, 3)]), "one shape, but got float32[2,3], float32[3,3]"),
    (lambda: x.split([1, 1], 1), "float32[2,3]"),
    (lambda: x.real, "a last dimension of 2, but got float32[2,3]"),
    (lambda: x[2], "Index 2 is out of range for dimension 0 of float32[2,3]"),
    (lambda: x[0, 0, 0], "3 indices are too many for float32[2,3]"),
    (lambda: x[0.5], "must hold integers"),
    (lambda: x[::0], "cannot be 0"),
    (lambda: x[ids > 0], "A mask of bool[4] does not fit float32[2,3]"),
    (lambda: x[[0, 1], [0, 1, 2]], "int64[2]"),
    (lambda: x.gather(0, ids), "same rank"),
    (lambda: ix.embedding(x, x), "must hold integers, but is float32[2,3]"),
    (lambda: ix.embedding([-1], x), "Index -1 is out of range"),
    (lambda: ix.unflatten(ix.zeros(0), 0, (0, -1)), "could be any size"),
    (lambda: ix.repeat_interleave(1.0, 2, 0), "scalar has no dimension"),
    (lambda: ix.one_hot([5], 3), "below num_classes, which is 3"),
    (lambda: ix.where(x, x, x), "must be bool, not float32[2,3]"),
    (lambda: x.clamp(), "min, max or both"),
    (lambda: ids.add(1, alpha=0.5), "alpha must be an integer"),
    (lambda: ids**-1, "no integer power -1"),
    (lambda: -(x > 0), "use `~`"),
    (lambda: x.to("float128x"), "not an element type"),
    (lambda: ix.zeros(-1), "negative size"),
    (lambda: ix.multinomial(x, 4), "Cannot draw 4 samples from float32[2,3] without"),
    (lambda: ix.gamma(-1.0), "positive"),
    (lambda: ix.rand(2, dtype="int64"), "Only floats"),
    (lambda: ix.normal(x, 1, size=[3]), "float32[2,3]"),
    (lambda: len(rows), "no fixed length"),
    (lambda: ids.clone().div_(2), "float32[4] does not fit into int64[4]"),
    (lambda: ones(3).add_(x), "float32[2,3] does not fit into float32[3]"),
    (lambda: bool(x > 0), "executor.evaluate"),
    (lambda: float(x.sum()), "executor.evaluate"),
    (lambda: np.asarray(x), "executor.evaluate"),
    (lambda: x.sum().item(), "executor.evaluate"),
]


@pytest.mark.parametrize(("mistake", "message"), MISTAKES)
def test_mistake_is_explained(mistake, message):
    with pytest.raises(ix.BuildError, match=re.escape(message)):
        mistake()
