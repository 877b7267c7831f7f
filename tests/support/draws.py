"""Seeded random nodes, for property tests of the reference kernels.

Set ONNXLOOM_TEST_ROUNDS to a factor to run the properties for that much longer.
"""

import os

import numpy as np

import executor as ex
from tests.support.nodes import assert_same, node_model, run_onnxruntime, run_reference


class Draw:
    """The random choices of one trial."""

    def __init__(self, seed):
        self.seed = seed
        self.rng = np.random.default_rng(seed)

    def integer(self, low, high):
        """An integer between two bounds, both included."""
        return int(self.rng.integers(low, high + 1))

    def choice(self, *options):
        return options[self.integer(0, len(options) - 1)]

    def flag(self):
        return self.integer(0, 1)

    def shape(self, min_rank=0, max_rank=4, *, empty=True):
        sizes = (1, 1, 2, 2, 3, 3, 4, 5, 7, *[0] * empty)
        return tuple(self.choice(*sizes) for _ in range(self.integer(min_rank, max_rank)))

    def broadcastable(self, shape):
        """A shape that broadcasts to the given one."""
        return tuple(self.choice(1, size, size) for size in shape[self.integer(0, len(shape)) :])

    def axis(self, rank, *, negative=True):
        return self.integer(-rank * negative, rank - 1)

    def axes(self, rank, *, fewest=1, negative=True):
        chosen = self.rng.permutation(rank)[: self.integer(fewest, rank)]
        return [int(axis) - rank * negative * self.flag() for axis in chosen]

    def array(self, shape, dtype="float32"):
        if "float" in dtype:
            return np.asarray(2 * self.rng.normal(size=shape), dtype)
        return self.whole(shape, 0 if dtype.startswith("uint") else -6, 6, dtype)

    def whole(self, shape, low=-2, high=2, dtype="int64"):
        """Integers between two bounds, both included, which in a short range often tie."""
        values = np.asarray(self.rng.integers(low, high + 1, shape))
        if dtype == "str":
            return values.astype(str).astype(object)
        return np.asarray(values % 2 if dtype == "bool" else values, dtype)

    def movable(self, shape):
        """An array of any type, for operators that only move their elements."""
        return self.array(shape, self.choice("float32", "float64", "int32", "int64", "str", "bool"))

    def check(self, op_type, *inputs, rtol=1e-5, atol=1e-6, **node):
        """Asserts that onnxruntime agrees, whichever inputs are constant and however they lie."""
        constants = [i for i, x in enumerate(inputs) if x is not None and i and self.flag()]
        model, feeds = node_model(op_type, *inputs, constants=constants, **node)
        try:
            expected = run_onnxruntime(model, feeds, optimize=False)
            # A session makes feeds contiguous, but inside a model a kernel meets any layout.
            actual = ex.Session(model, "reference").runtime.run(
                {name: self._scattered(x) for name, x in feeds.items()},
                tuple(value.name for value in model.graph.output),
            )
            for ours, theirs in zip(actual, expected, strict=True):
                assert type(ours) is type(theirs)
                pairs = zip(ours, theirs, strict=True) if type(ours) is list else [(ours, theirs)]
                for pair in pairs:
                    assert_same(*pair, rtol=rtol, atol=atol)
        except Exception as error:
            error.add_note(f"Seed {self.seed}: {op_type} {node} on {inputs}")
            raise

    def _scattered(self, x):
        """The same values, read-only, with their axes in a random order in memory."""
        order = self.rng.permutation(x.ndim)
        view = x.transpose(order).copy().transpose(np.argsort(order))
        view.flags.writeable = False
        return view


def draws(count):
    """Trials with the seeds 0, 1, 2..."""
    return map(Draw, range(count * int(os.environ.get("ONNXLOOM_TEST_ROUNDS", "1"))))


def ints(*values):
    return np.array(values, np.int64)


def floats(*values):
    return np.array(values, np.float32)


def texts(*values):
    return np.array(values, object)


def compute(op_type, *inputs, **node):
    """What the reference gives for one node: an array, or a list for several outputs."""
    results = run_reference(*node_model(op_type, *inputs, **node))
    return results if node.get("outputs", 1) > 1 else results[0]


def assert_as_pytorch(ours, theirs):
    """Asserts that an array matches a float64 or integer tensor but for the last few digits."""
    assert_same(ours, theirs.numpy(), rtol=1e-11, atol=1e-13)


def assert_as_onnxruntime(model, feeds):
    """Asserts that the reference gives the outputs of onnxruntime without its optimiser."""
    expected = run_onnxruntime(model, feeds, optimize=False)
    for ours, theirs in zip(run_reference(model, feeds), expected, strict=True):
        assert_same(ours, theirs)
