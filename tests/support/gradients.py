"""Checks a model's gradient against float64 finite differences."""

import numpy as np
import onnx

import executor as ex
import interchange as ix
from tests.support.nodes import run_onnxruntime

STEP = 1e-6


def is_float(array):
    return isinstance(array, np.ndarray) and array.dtype.name.startswith(("float", "bfloat"))


def all_nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from all_nodes(attribute.g)


def assert_standard(proto):
    """Asserts that a model is valid and holds only operators that run anywhere."""
    onnx.checker.check_model(with_declared_ranks(proto), full_check=True)
    for node in all_nodes(proto.graph):
        assert node.domain == "", node
        is_racy = node.op_type == "ScatterND" and any(a.name == "reduction" for a in node.attribute)
        assert not (is_racy and "/grad/" in node.name), node


def _without_foreign_nodes(backward, forward):
    """A copy with inputs in place of the forward model's own nodes that are not standard."""
    foreign = {n.name for n in forward.graph.node if n.domain or not onnx.defs.has(n.op_type)}
    copy = onnx.ModelProto()
    copy.CopyFrom(backward)
    declared = {value.name: value for value in (*copy.graph.value_info, *copy.graph.output)}
    for node in [n for n in copy.graph.node if n.name in foreign - {""}]:
        if node.domain or not onnx.defs.has(node.op_type):
            copy.graph.input.extend(declared[name] for name in node.output)
            copy.graph.node.remove(node)
    return copy


def with_declared_ranks(proto):
    """The checker wants a shape for each input and output, which an unknown rank cannot give."""
    ports = [*proto.graph.input, *proto.graph.output]
    if all(p.type.tensor_type.HasField("shape") for p in ports if p.type.HasField("tensor_type")):
        return proto
    # A branch of If may leave ranks open, so the graph is checked as one.
    inner = onnx.GraphProto()
    inner.CopyFrom(proto.graph)
    constants = {tensor.name for tensor in inner.initializer}
    sources = [
        onnx.helper.make_node("Source", [], [port.name], domain="tests")
        for port in inner.input
        if port.name not in constants
    ]
    inner.value_info.extend(inner.input)
    nodes = [*sources, *inner.node]
    for field in (inner.input, inner.output, inner.node):
        del field[:]
    inner.node.extend(nodes)
    opsets = [*proto.opset_import, onnx.helper.make_opsetid("tests", 1)]
    return onnx.helper.make_model(inner, opset_imports=opsets, ir_version=proto.ir_version)


def assert_gradients(
    model, feeds, *, of=None, wrt=None, order=1, onnxruntime=True, rtol=1e-5, seed=0
):
    """Asserts that `ix.grad` gives a standard model that is right on these feeds.

    `of` defaults to all float outputs and `wrt` to all float feeds; `wrt` may also name
    initializers. Each gradient, in float64 on the reference, must match central differences along
    a random direction. Plain onnxruntime on several threads must agree in the model's own types.
    With `order=2` the same holds for the gradient of the gradient. Returns the gradient model.
    """
    rng = np.random.default_rng(seed)
    proto, feeds = ix.to_proto(model), {name: _as_feed(x) for name, x in feeds.items()}
    wrt = [name for name, x in feeds.items() if is_float(x)] if wrt is None else _listed(wrt)
    overridable, stored = _with_fed_initializers(proto, wrt)
    forward = ex.Session(overridable, "reference", precision="float64")
    point = {name: _widened(x) for name, x in (stored | feeds).items()}
    if of is None:
        of = [name for name, y in forward.run(point).items() if is_float(y)]
    outputs = forward.run(point, _listed(of))

    backward = ix.to_proto(ix.grad(proto, of=list(outputs), wrt=wrt))
    assert_standard(_without_foreign_nodes(backward, proto))
    seeds = {name: np.ones(()) for name in outputs}
    fed = dict(feeds)
    new_inputs = backward.graph.input[len(proto.graph.input) :]
    for port in new_inputs:
        name = max((name for name in outputs if port.name.startswith(f"{name}_grad")), key=len)
        dtype = onnx.helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type)
        fed[port.name] = rng.normal(size=outputs[name].shape).astype(dtype)
        seeds[name] = fed[port.name].astype(np.float64)
    wide = {name: _widened(x) for name, x in fed.items()}
    results = ex.Session(backward, "reference", precision="float64").run(wide)
    names = list(results)[len(proto.graph.output) :]
    for name in outputs.keys() & results.keys():
        np.testing.assert_allclose(results[name], outputs[name], rtol=1e-9, atol=1e-12)

    for x, name in zip(wrt, names, strict=True):
        assert results[name].shape == point[x].shape, name
        direction = rng.normal(size=point[x].shape)
        ahead, behind = (
            forward.run(point | {x: np.asarray(point[x] + step * direction)}, list(outputs))
            for step in (STEP, -STEP)
        )
        expected = sum(np.sum(seeds[y] * _change(ahead[y], behind[y])) for y in outputs) / STEP / 2
        terms = results[name] * direction
        tolerance = rtol * np.linalg.norm(terms) + 1e-7
        assert abs(terms.sum() - expected) <= tolerance, f"{name}: {terms.sum()} is not {expected}"

    if onnxruntime:
        actual = dict(zip(results, run_onnxruntime(backward, fed, threads=4), strict=True))
        for name in names:
            assert_close(actual[name], results[name], name)
    if order > 1:
        settings = {"order": order - 1, "onnxruntime": onnxruntime, "rtol": rtol, "seed": seed + 1}
        varied = _sources(backward, names, [*wrt, *(port.name for port in new_inputs)])
        if varied:
            assert_gradients(backward, fed, of=names, wrt=varied, **settings)
    return backward


def slopes(function, *points, **settings):
    """The gradients of a function's sum, on which the reference and onnxruntime agree."""
    feeds = {f"x{i}": np.float32(x) for i, x in enumerate(points)}
    xs = [ix.input(name, "float32", [None] * x.ndim) for name, x in feeds.items()]
    model = ix.build({"total": ix.op.reduce_sum(function(*xs), keepdims=0)})
    backward = ix.grad(model, wrt=list(feeds), **settings)
    exact, plain = (list(ex.Session(backward, b).run(feeds).values()) for b in ("reference", "cpu"))
    for a, b in zip(exact[1:], plain[1:], strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-6)
    return exact[1] if len(points) == 1 else exact[1:]


def assert_close(actual, exact, name=""):
    """Asserts that a result in a narrow type is as close to the exact one as that type allows."""
    assert actual.shape == exact.shape, name
    rtol = 2e-2 if actual.dtype.itemsize == 2 else 2e-4
    atol = rtol * max(np.abs(exact).max(initial=0), 1e-2)
    np.testing.assert_allclose(actual.astype(np.float64), exact, rtol=rtol, atol=atol, err_msg=name)


def _change(ahead, behind):
    return np.subtract(ahead, behind, out=np.zeros_like(ahead), where=ahead != behind)


def _sources(proto, outputs, candidates):
    """Those of the candidates whose values the outputs read."""
    read = set(outputs)
    for node in reversed(proto.graph.node):
        if read.intersection(node.output):
            inner = [n for a in node.attribute if a.HasField("g") for n in all_nodes(a.g)]
            for reader in (n for n in (node, *inner) if n.op_type not in ("Shape", "Size")):
                read.update(reader.input[:1] if reader.op_type == "CastLike" else reader.input)
    return [name for name in candidates if name in read]


def _with_fed_initializers(proto, names):
    """A copy in which the initializers among `names` are inputs, and their values."""
    stored = {t.name: onnx.numpy_helper.to_array(t) for t in proto.graph.initializer}
    stored = {name: stored[name] for name in names if name in stored}
    if not stored:
        return proto, {}
    copy = onnx.ModelProto()
    copy.CopyFrom(proto)
    kept = [tensor for tensor in copy.graph.initializer if tensor.name not in stored]
    del copy.graph.initializer[:]
    copy.graph.initializer.extend(kept)
    for name in stored.keys() - {port.name for port in copy.graph.input}:
        code = onnx.helper.np_dtype_to_tensor_dtype(stored[name].dtype)
        copy.graph.input.append(onnx.helper.make_tensor_value_info(name, code, stored[name].shape))
    return copy, stored


def _as_feed(x):
    return x if isinstance(x, list) else np.asarray(x)


def _widened(x):
    if isinstance(x, list):
        return [_widened(item) for item in x]
    return x.astype(np.float64) if is_float(x) else x


def _listed(names):
    return [names] if isinstance(names, str) else list(names)
