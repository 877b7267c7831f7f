"""Seeded random models with valid feeds, written with `onnx.helper` alone.

They mix operator families, subgraphs, a function, and the ways in which a weight can be stored.
Every operator is continuous and every value stays near 1, so that two runtimes must agree.
"""

import numpy as np
import onnx
from onnx import helper, numpy_helper

FLOAT = onnx.TensorProto.FLOAT


def random_model(seed, *, steps=12, shuffle=False):
    """A model and its feeds. With `shuffle`, its nodes are out of order."""
    rng = np.random.default_rng(seed)
    opset = int(rng.choice([13, 15, 18, 21]))
    shapes = {f"x{i}": tuple(rng.integers(1, 5, rng.integers(1, 4)).tolist()) for i in range(2)}
    maker = _Maker(rng, opset, "t", shapes, depth=0)
    maker.grow(steps)
    read = {name for node in maker.nodes for name in node.input}
    results = [name for name in maker.shapes if name not in read and name not in shapes]
    feeds = {name: maker.floats(shape) for name, shape in shapes.items()}
    if shuffle:
        rng.shuffle(maker.nodes)
    graph = maker.graph(_declared(shapes), _declared({n: maker.shapes[n] for n in results}))
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("local", 1)]
    model = helper.make_model(
        graph, opset_imports=opsets, functions=[_swish(opset)], ir_version=10, doc_string="random"
    )
    helper.set_model_props(model, {"seed": str(seed)})
    return model, feeds


def _declared(shapes):
    return [helper.make_tensor_value_info(name, FLOAT, shape) for name, shape in shapes.items()]


def _scalar(name, element_type):
    return helper.make_tensor_value_info(name, element_type, [])


def _swish(opset):
    header = f'<domain: "local", opset_import: ["": {opset}]>'
    return onnx.parser.parse_function(
        header + "Swish <beta> (x) => (y) {"
        "b = Constant <value_float: float = @beta> () s = Mul(b, x) g = Sigmoid(s) y = Mul(x, g) }"
    )


class _Maker:
    """One graph while it grows. `shapes` holds the float tensors that a new node may read."""

    def __init__(self, rng, opset, prefix, shapes, depth):
        self.rng, self.opset, self.prefix, self.depth = rng, opset, prefix, depth
        self.shapes = dict(shapes)
        self.nodes, self.weights = [], []
        self.count = 0

    def graph(self, inputs, outputs):
        return helper.make_graph(self.nodes, self.prefix, inputs, outputs, self.weights)

    def grow(self, steps):
        moves = [self.unary, self.binary, self.binary, self.product, self.reduce, self.rearrange]
        moves += [self.index, self.concat, self.softmax, self.convolve, self.recur, self.call]
        moves += [self.branch, self.loop] if self.depth < 2 else []
        for _ in range(steps):
            name = self.pick(list(self.shapes))
            result, shape = self.pick(moves)(name, self.shapes[name])
            self.shapes[result] = tuple(shape)

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def floats(self, shape):
        return self.rng.uniform(-1, 1, shape).astype(np.float32)

    def name(self):
        self.count += 1
        return f"{self.prefix}_{self.count}"

    def node(self, op_type, *inputs, **attributes):
        output = self.name()
        name = self.pick([f"node {output}", None])
        self.nodes.append(helper.make_node(op_type, inputs, [output], name, **attributes))
        return output

    def stored(self, value):
        array = np.asarray(value)
        tensor = numpy_helper.from_array(array, self.name())
        if self.rng.random() < 0.3:
            tensor = helper.make_tensor(tensor.name, tensor.data_type, array.shape, array.ravel())
        if self.rng.random() < 0.3:
            return self.node("Constant", value=tensor)
        self.weights.append(tensor)
        return tensor.name

    def unary(self, x, shape):
        op_type = self.pick(["Tanh", "Sigmoid", "Relu", "Neg", "Abs", "Sin", "Erf", "Softplus"])
        return self.node(op_type, x), shape

    def binary(self, x, shape):
        partners = [name for name, other in self.shapes.items() if other == shape]
        broadcast = [self.pick([1, size]) for size in shape[self.rng.integers(len(shape)) :]]
        other = self.pick([self.pick(partners), self.stored(self.floats(broadcast))])
        return self.node(self.pick(["Add", "Sub", "Mul", "Max", "Min"]), x, other), shape

    def product(self, x, shape):
        width = self.pick([1, 3, 300])  # The widest is large enough to be stored as external data.
        inner = self.node("MatMul", x, self.stored(self.floats((shape[-1], width))))
        outer = self.stored(self.floats((width, 2)) / np.float32(width**0.5))
        return self.node("MatMul", self.node("Tanh", inner), outer), (*shape[:-1], 2)

    def reduce(self, x, shape):
        op_type = self.pick(["ReduceSum", "ReduceMean", "ReduceMax", "ReduceLogSumExp"])
        axis = int(self.rng.integers(-len(shape), len(shape)))
        keep = len(shape) == 1 or self.pick([False, True])
        result = np.zeros(shape).sum(axis, keepdims=keep).shape
        if self.opset >= 18 or op_type == "ReduceSum":
            return self.node(op_type, x, self.stored([axis]), keepdims=keep), result
        return self.node(op_type, x, axes=[axis], keepdims=keep), result

    def rearrange(self, x, shape):
        order = self.rng.permutation(len(shape)).tolist()
        moved = self.node("Transpose", x, perm=order)
        rows = shape[order[0]]
        return self.node("Reshape", moved, self.stored([0, -1])), (
            rows,
            np.zeros(shape).size // rows,
        )

    def index(self, x, shape):
        axis = int(self.rng.integers(len(shape)))
        indices = self.rng.integers(-shape[axis], shape[axis], 3)
        taken = self.node("Gather", x, self.stored(indices), axis=axis)
        backwards = [self.stored([number]) for number in (-1, -9, axis, -2)]
        return self.node("Slice", taken, *backwards), (*shape[:axis], 2, *shape[axis + 1 :])

    def concat(self, x, shape):
        other = self.stored(self.floats((1, *shape[1:])))
        return self.node("Concat", other, x, axis=0), (shape[0] + 1, *shape[1:])

    def softmax(self, x, shape):
        axis = int(self.rng.integers(len(shape)))
        return self.node(self.pick(["Softmax", "LogSoftmax"]), x, axis=axis), shape

    def as_rank_3(self, x, shape):
        result = (shape[0], 1, np.zeros(shape).size // shape[0])
        return self.node("Reshape", x, self.stored(result)), result

    def convolve(self, x, shape):
        x, (batch, _, length) = self.as_rank_3(x, shape)
        kernel = self.stored(self.floats((2, 1, 3)))
        return self.node("Conv", x, kernel, pads=[1, 1], strides=[2]), (batch, 2, (length + 1) // 2)

    def recur(self, x, shape):
        x, (steps, _, width) = self.as_rank_3(x, shape)
        op_type, gates = self.pick([("RNN", 1), ("GRU", 3), ("LSTM", 4)])
        weights = [self.stored(self.floats((1, gates * 2, size))) for size in (width, 2)]
        direction = self.pick(["forward", "reverse"])
        states = self.node(op_type, x, *weights, hidden_size=2, direction=direction)
        return self.node("Reshape", states, self.stored([steps, 2])), (steps, 2)

    def call(self, x, shape):
        return self.node("Swish", x, domain="local", beta=float(self.rng.uniform(0.5, 2))), shape

    def body(self, x, shape):
        """A subgraph that reads outer tensors, and its result of the same shape as `x`."""
        inner = _Maker(self.rng, self.opset, self.name(), self.shapes | {x: shape}, self.depth + 1)
        inner.grow(2)
        shift = inner.node("ReduceMean", list(inner.shapes)[-1], keepdims=0)
        return inner, inner.node("Tanh", inner.node("Add", x, shift))

    def branch(self, x, shape):
        bodies = {}
        for key in ("then_branch", "else_branch"):
            inner, result = self.body(x, shape)
            bodies[key] = inner.graph([], _declared({result: shape}))
        total = self.node("ReduceSum", "x0", keepdims=0)
        condition = self.node("Greater", total, self.stored(self.floats(())))
        return self.node("If", condition, **bodies), shape

    def loop(self, x, shape):
        trip, going, state = self.name(), self.name(), self.name()
        inner, result = self.body(state, shape)
        flags = [
            _scalar(name, onnx.TensorProto.BOOL) for name in (going, inner.node("Identity", going))
        ]
        inputs = [_scalar(trip, onnx.TensorProto.INT64), flags[0], *_declared({state: shape})]
        body = inner.graph(inputs, [flags[1], *_declared({result: shape})])
        trips = self.stored(self.rng.integers(0, 4))
        return self.node("Loop", trips, self.stored(True), x, body=body), shape
