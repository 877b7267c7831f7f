"""An optimised plan gives what the plain plan gives, which is the one that a hook sees."""

import numpy as np
import onnx
import pytest

import executor as ex
import interchange as ix
from executor.profiling import profile
from interchange.operators.traits import DESCRIPTIONS
from tests.support.draws import Draw, draws
from tests.support.graphs import parse
from tests.support.nodes import assert_same, node_model

NUMBERS = {"half": 0.5, "one": 1, "two": 2, "root": 2**0.5, "inverse": 0.5**0.5, "tiny": 1e-5}
GELU = "a = Div(x, root) b = Erf(a) c = Add(one, b) d = Mul(x, c) y = Mul(d, half)"
LAYER_NORM = """m = ReduceMean(x, last) d = Sub(x, m) s = Pow(d, two) v = ReduceMean(s, last)
    e = Add(v, tiny) r = Sqrt(e) y = Div(d, r)"""
LOG_SOFTMAX = """m = ReduceMax(x, last) d = Sub(x, m) e = Exp(d) s = ReduceSum(e, last)
    l = Log(s) y = Sub(d, l)"""
CONV = "d = Conv<pads = [1, 0]>(x, w, b0) y = BatchNormalization(d, b0, b1, b2, positive)"


def open_model(nodes, outputs="y", dtype="float32", **changes):
    """A session on nodes that read `x` and any of the usual constants."""
    draw = Draw(0)
    constants = {name: np.asarray(value, dtype) for name, value in NUMBERS.items()}
    constants |= {f"b{i}": draw.array(4, dtype) for i in range(3)}
    constants |= {"w": draw.array((4, 3, 2), dtype), "positive": np.exp(draw.array(4, dtype))}
    constants |= {"last": np.array([-1]), "first": np.array([0]), **changes}
    model = parse(f"g (x) => ({outputs}) {{ {nodes} }}")
    model.graph.input[0].type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(
        np.dtype(dtype)
    )
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in constants.items())
    return ex.Session(model, "reference")


def check_plans_agree(session, x, outputs=None, tolerance=1e-5):
    """Returns how many steps the optimised plan has."""
    x.flags.writeable = False
    plain = session.run({"x": x}, outputs, hook=lambda *_: None)
    for _ in range(2):
        for name, value in session.run({"x": x}, outputs).items():
            assert_same(value, plain[name], rtol=tolerance, atol=tolerance)
    return len(profile(session, {"x": x}).by_node)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-13)])
@pytest.mark.parametrize(
    "nodes",
    [
        GELU,
        "a = Mul(inverse, x) b = Erf(a) c = Add(b, one) d = Mul(half, x) y = Mul(c, d)",
        "a = Div(x, root) b = Erf(a) c = Add(b, one) d = Mul(half, c) y = Mul(x, d)",
        LAYER_NORM,
        LAYER_NORM.replace("Pow(d, two)", "Mul(d, d)"),
        LOG_SOFTMAX,
        LOG_SOFTMAX.replace("last", "first"),
        CONV,
        CONV.replace("w, b0", "w"),
        CONV.replace("y =", "n =") + " y = Relu(n)",
        "d = Conv(x, w) y = Clip(d, half, two)",
        "d = Conv(x, w, b0) y = Clip(d, two, half)",
    ],
)
def test_a_known_chain_becomes_one_step(nodes, dtype, tolerance):
    session = open_model(nodes, dtype=dtype)
    for shape in ((2, 3, 5), (0, 3, 5)):
        x = Draw(1).array(shape, dtype)
        assert check_plans_agree(session, x, tolerance=tolerance) == 1
    check_plans_agree(session, Draw(1).array((2, 3, 5), dtype), ["d", "y"], tolerance)


@pytest.mark.parametrize(
    ("nodes", "changes"),
    [
        (GELU, {"root": np.float32(1.41)}),
        (GELU, {"outputs": "y, b"}),
        (GELU + " z = Neg(c)", {"outputs": "y, z"}),
        (GELU.replace("Div(x, root)", "Div(root, x)"), {}),
        (GELU.replace("Mul(x, c)", "Mul(a, c)"), {}),
        (LAYER_NORM.replace("last", "first"), {}),
        (LAYER_NORM.replace("ReduceMean(s, last)", "ReduceMean(s, first)"), {}),
        (LAYER_NORM.replace("ReduceMean", "ReduceMean<keepdims = 0>"), {}),
        (LAYER_NORM, {"tiny": np.array([1, 2, 3], np.float32)}),
        (LAYER_NORM, {"two": np.float32(4)}),
        (LAYER_NORM, {"dtype": "float16"}),
        (LOG_SOFTMAX.replace("ReduceMax(x, last)", "ReduceMax(x)"), {}),
        (
            CONV.replace(
                "y = BatchNormalization", "y, p, q = BatchNormalization<training_mode = 1>"
            ),
            {},
        ),
        (CONV.replace("BatchNormalization", "BatchNormalization<training_mode = 1>"), {}),
        (CONV, {"positive": np.full(4, -1e-5, np.float32)}),
    ],
)
def test_a_lookalike_is_left_alone(nodes, changes):
    x = Draw(1).array((3, 3, 3), changes.get("dtype", "float32"))
    assert check_plans_agree(open_model(nodes, **changes), x, tolerance=0) > 1


def test_a_constant_of_higher_rank_still_broadcasts_the_result():
    session = open_model(GELU, half=np.full((1, 1, 1), 0.5, np.float32))
    check_plans_agree(session, Draw(0).array(3))


def test_an_error_in_a_fused_chain_names_its_node():
    with pytest.raises(ix.Error, match=r"^d \(Conv-11\): the input has 5 channels"):
        open_model(CONV).run({"x": np.ones((1, 5, 5), np.float32)})
    numbers = {name: np.float32(value) for name, value in NUMBERS.items()}
    with pytest.raises(ix.Error, match=r"^a \(Div-14\).*float64 and float32"):
        open_model(GELU, dtype="float64", **numbers).run({"x": np.ones(2)})


def test_writing_in_place_changes_nothing_in_random_graphs():
    unary = ["Neg", "Relu", "Tanh", "Abs", "Identity", "Transpose", "Flatten", "Sum", "Sigmoid"]
    templates = [f"{name}({{0}})" for name in unary] + ["Cast<to = 1>({0})", "Mul({0}, half)"]
    templates += [f"{name}({{0}}, {{1}})" for name in ("Add", "Sub", "Mul", "Sum", "Max")] * 2
    templates += ["ReduceMax({0}, last)", "Dropout({0})", "Concat<axis = 0>({0})"]
    for draw in draws(120):
        names, nodes = ["x"], []
        for index in range(10):
            operands = (draw.choice(*names[-3:], *names) for _ in range(2))
            nodes.append(f"t{index} = {draw.choice(*templates).format(*operands)}")
            names.append(f"t{index}")
        outputs = ", ".join({"t9": 0, draw.choice(*names[1:]): 0})
        session = open_model(" ".join(nodes), outputs)
        check_plans_agree(session, draw.array((96, 96)), tolerance=0)


# Ways to hand a tensor on, as itself or as a view, to a node that might then write over it.
PASSAGES = {
    "sequence": "s = SequenceConstruct(a) b = SequenceAt(s, zero)",
    "optional": "o = Optional(a) b = OptionalGetElement(o)",
    "branch": """b = If(yes) <then_branch = t () => (p) { p = Identity(a) },
        else_branch = e () => (q) { q = Neg(a) }>""",
    "capture": """b = If(yes) <then_branch = t () => (p) { p = Neg(a) },
        else_branch = e () => (q) { q = Abs(a) }>""",
    "no trip": """b = Loop(zero, yes, a) <body = l (i, c, s) => (d, t)
        { d = Identity(c) t = Neg(s) }>""",
    "state": """b = Loop(three, yes, a) <body = l (i, c, s) => (d, t)
        { d = Identity(c) u = Neg(s) t = Sub(u, a) }>""",
    "part": "b = Split<num_outputs = 1>(a)",
    "einsum": 'b = Einsum<equation = "ij->ji">(a)',
}


@pytest.mark.parametrize("passage", PASSAGES)
def test_a_tensor_that_was_handed_on_is_not_overwritten(passage):
    nodes = f"a = Sigmoid(x) {PASSAGES[passage]} f = Tanh(a) h = Exp(b) y = Sub(f, h)"
    session = open_model(nodes, zero=np.array(0), three=np.array(3), yes=np.array(True))
    check_plans_agree(session, Draw(0).array((96, 96)), tolerance=0)


RETURNS_NEW_ARRAYS = {op_type for (_, op_type), facts in DESCRIPTIONS.items() if facts.allocates}


@pytest.mark.parametrize("op_type", sorted(RETURNS_NEW_ARRAYS - {"Shape"}))
@pytest.mark.parametrize("size", [1, 10_000])
def test_operators_trusted_to_return_new_arrays_do(op_type, size):
    x, one = np.ones((1, 1, size), np.float32), np.ones((1, 1, 1), np.float32)
    inputs = {
        "Gemm": (x[0].T, one[0]),
        "MatMul": (one, x),
        "BatchNormalization": (x, *[one[0, 0]] * 4),
        "InstanceNormalization": (x, *[one[0, 0]] * 2),
        "Where": (one > 0, x, x),
        "Sum": (x, one),
    }.get(op_type, (x, one)[: onnx.defs.get_schema(op_type).min_input])
    model, feeds = node_model(op_type, *inputs, opset=20)
    seen = []
    ex.Session(model, "reference").run(feeds, hook=lambda node, _, y: seen.extend(y))
    assert seen[0].flags.writeable
    assert not any(np.shares_memory(seen[0], value) for value in inputs)


@pytest.mark.parametrize(
    ("low", "high"), [(-1, 0.5), (1, -1), (np.nan, 1), (0, np.nan), ([0], [1]), (-np.inf, 0)]
)
@pytest.mark.parametrize("bounds", ["low, high", ", high", "low"])
def test_clipping_in_place_changes_nothing(low, high, bounds):
    nodes = f"a = Neg(x) b = Clip(a, {bounds}) c = Abs(x) d = Clip(c, {bounds}) y = Sum(b, c, d)"
    session = open_model(nodes, low=np.array(low, "f"), high=np.array(high, "f"))
    x = Draw(0).array((96, 96))
    x[0, :3] = np.nan, np.inf, -np.inf
    check_plans_agree(session, x, tolerance=0)


HALVED = "s = Shape(x) n = Gather(s, first) h = Div(n, pair) t = Concat<axis = 0>(h, last)"
SIZES = {"pair": np.array([2]), "three": np.array(3), "yes": np.array(True)}


@pytest.mark.parametrize(
    "nodes",
    [
        f"{HALVED} y = Reshape(x, t)",
        f"{HALVED} r = Reshape(x, t) u = Shape(r) v = Mul(u, h) y = Add(v, s)",
        "s = Shape(x) d = Add(s, s) z = ConstantOfShape(d) e = Exp(z) y = Neg(e)",
        "s = Size(x) f = Cast<to = 1>(s) r = Sqrt(f) y = Div(x, r)",
        f"""y = Loop(three, yes, x) <body = l (i, c, p) => (d, q) {{ d = Identity(c)
            {HALVED.replace("(x)", "(p)")} r = Reshape(p, t) q = Concat<axis = 0>(r, r) }}>""",
        f"""{HALVED} y = If(yes) <then_branch = a () => (p) {{ p = Reshape(x, t) }},
            else_branch = b () => (q) {{ q = Identity(x) }}>""",
    ],
)
def test_shape_arithmetic_follows_sizes_that_change(nodes):
    session = open_model(nodes, **SIZES)
    for rows in (2, 4, 2, *range(6, 26, 2), 2, 400):
        check_plans_agree(session, Draw(0).array((rows, 6)), tolerance=0)


def test_a_caller_may_write_to_what_is_remembered():
    session = open_model(f"{HALVED} y = Unsqueeze(t, first)", "y, t, h", **SIZES)
    feeds = {"x": np.ones((4, 6), np.float32)}
    for _ in range(3):
        results = session.run(feeds).values()
        assert [value.tolist() for value in results] == [[[2, -1]], [2, -1], [2]]
        for value in results:
            value[...] = 0


def test_an_error_in_shape_arithmetic_names_its_node_each_time():
    session = open_model("s = Shape(x) n = Gather(s, last) q = Div(s, n) y = Neg(q)")
    for _ in range(2):
        with pytest.raises(ix.Error, match=r"^q \(Div-14\): integer division by zero"):
            session.run({"x": np.ones((4, 0), np.float32)})
        assert session.run({"x": np.ones((4, 2), np.float32)})["y"].tolist() == [-2, -1]


def test_random_draws_are_not_remembered():
    nodes = "s = Shape(x) z = ConstantOfShape(s) u = RandomUniformLike(z) y = Neg(u)"
    session, feeds = open_model(nodes), {"x": np.ones(8, np.float32)}
    assert session.run(feeds)["y"].tolist() != session.run(feeds)["y"].tolist()


def test_a_mask_that_follows_from_shapes_is_made_once_for_all_its_readers():
    session = open_model(
        "s = Shape(x) z = ConstantOfShape(s) m = Cos(z) a = Neg(m) b = Abs(m) y = Sum(x, a, b)"
    )
    x = Draw(0).array((96, 96))
    check_plans_agree(session, x, tolerance=0)
    operators = {timing.name: timing.operator for timing in profile(session, {"x": x}).by_node}
    assert [operators.get(name) for name in "mab"] == ["shape arithmetic", "Neg", "Abs"]
