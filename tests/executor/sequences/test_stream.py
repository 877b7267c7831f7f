import copy
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import executor as ex
import interchange as ix
from tests.support.nodes import assert_same, run_onnxruntime
from tests.support.sequences import accumulator, hidden_cell, parsed

RNG = np.random.default_rng(0)
X = RNG.normal(size=(4, 3, 2)).astype(np.float32)
SEQUENCE = RNG.normal(size=(2, 12, 3)).astype(np.float32)


def stream_of(model, backend="cpu", **settings):
    return ex.Stream(ex.Session(model, backend, threads=1), **settings)


def sums(stream, steps):
    return np.stack([stream.step({"x": x})["y"] / 2 for x in steps])


@pytest.mark.parametrize(
    ("state", "returned"),
    [
        ("state", "stateN"),
        ("h", "hn"),
        ("h0", "hn"),
        ("c_0", "c_n"),
        ("memory", "new_memory"),
        ("memory", "memory_next"),
        ("conv_cache", "conv_cache_out"),
        ("in_state_1", "out_state_1"),
        ("initial_h", "final_h"),
        ("past_key_values.10.key", "present.10.key"),
        ("n", "n_next"),
        ("prev_sample", "new_prev_sample"),
        ("past_3", "present_3"),
    ],
)
def test_names_in_the_wild(state, returned):
    stream = stream_of(accumulator(state, returned))
    assert str(stream) == f"{state} <- {returned} (by name)"
    assert_same(sums(stream, X), X.cumsum(0))


def test_cells_pair_by_structure_whatever_the_names_and_order():
    model = parsed(
        """(float[?, ?, 3] a, float[1, ?, 4] b, float[1, ?, 4] c)
        => (float[?, 1, ?, 4] p, float[1, ?, 4] q, float[1, ?, 4] r) {
        p, last, q = LSTM <hidden_size = 4> (a, W, R, "", "", b, c)
        r = Identity(last)
    }""",
        W=(1, 16, 3),
        R=(1, 16, 4),
    )
    stream, x = stream_of(model), SEQUENCE.swapaxes(0, 1).copy()
    assert stream.pairs == {"b": "r", "c": "q"}
    zeros = np.zeros((1, 2, 4), np.float32)
    whole = run_onnxruntime(model, {"a": x, "b": zeros, "c": zeros})[0]
    assert_same(np.concatenate([stream.step({"a": part})["p"] for part in np.split(x, 4)]), whole)


def test_a_lone_match_of_shapes_is_paired_but_the_data_is_not():
    model = parsed("""(float[n, 2] a, float[n, 1] b) => (float[n, 2] p, float[n, 1] q) {
        p = Add(a, b)
        q = Neg(b)
    }""")
    assert str(stream_of(model)) == "b <- q (by shape)"


def test_audio_in_and_audio_out_are_not_state():
    model = parsed("""(float[2] audio_in, float[2] h) => (float[2] audio_out, float[2] h_out) {
        audio_out = Add(audio_in, h)
        h_out = Neg(audio_in)
    }""")
    assert stream_of(model).pairs == {"h": "h_out"}


def test_ambiguous_state_is_refused_until_it_is_named():
    model = accumulator("a", "b")
    with pytest.raises(ix.InputError, match=r"ambiguous: 'a' could be fed by 'y', 'b'.*--state"):
        stream_of(model)
    assert_same(sums(stream_of(model, state={"a": "b"}), X), X.cumsum(0))
    with pytest.raises(ix.InputError, match="'c' is not an output"):
        stream_of(model, state={"a": "c"})


def test_the_builder_declares_pairs():
    x, a = (ix.input(name, "float32", ["batch", 2]) for name in "xa")
    metadata = ix.streaming_metadata(state={"a": "b"})
    stream = stream_of(ix.build({"y": 2 * (x + a), "b": x + a}, metadata=metadata))
    assert str(stream) == "a <- b (declared)"
    assert_same(sums(stream, X), X.cumsum(0))


@pytest.mark.parametrize("text", ['{"version": 2}', "[]", '{"version": 1, "window": 0}'])
def test_bad_metadata_is_reported(text):
    model = accumulator()
    model.metadata_props.add(key="onnxloom.streaming", value=text)
    with pytest.raises(ix.ModelError, match="metadata"):
        stream_of(model)


@pytest.mark.parametrize("length", ["?", "total"])
def test_a_cache_starts_empty_and_grows(length):
    model = parsed(f"""(float[n, t, 2] x, float[n, {length}, 2] kept)
        => (float[n, {length}, 2] kept_next) {{
        kept_next = Concat <axis = -2> (kept, x)
    }}""")
    stream = stream_of(model)
    stream.step({"x": X[:, :1]})["kept_next"][:] = 0  # which must not reach the state
    assert_same(stream.step({"x": X[:, 1:]})["kept_next"], X)
    with pytest.raises(ix.InputError, match="no single row"):
        stream.reset([0])


def test_a_huge_first_state_is_refused():
    model = parsed("(float[1] x, float[999999, 999999] h) => (hn) { hn = Add(x, h) }")
    with pytest.raises(ix.LimitError):
        stream_of(model, "reference").step({"x": [1]})


def test_a_state_of_unknown_size_must_be_given():
    model = parsed("(float[1] x, float[?, ?] h) => (float[?, ?] hn) { hn = Add(x, h) }")
    with pytest.raises(ix.InputError, match="does not say how large"):
        stream_of(model).step({"x": [1]})
    assert stream_of(model, initial={"h": [[1, 2]]}).step({"x": [1]})["hn"].tolist() == [[2, 3]]


@pytest.fixture(params=["cpu", "reference", "bound"])
def stream(request):
    session = ex.Session(accumulator(), request.param.replace("bound", "cpu"), threads=1)
    if request.param == "bound":
        session.runtime.accelerated = True  # The CPU stands in for a device.
    return ex.Stream(session)


@pytest.mark.parametrize("rows", [1, [1], [-2], np.array([False, True, False])])
def test_reset_of_some_rows(stream, rows):
    sums(stream, X[:2])
    stream.reset(rows)
    expected = X.sum(0)
    expected[1] = X[2:, 1].sum(0)
    assert_same(sums(stream, X[2:])[-1], expected)


def test_reset_of_everything_allows_another_batch(stream):
    sums(stream, X)
    with pytest.raises(ix.InputError, match="2 rows, but the state has 3"):
        stream.step({"x": X[0, :2]})
    with pytest.raises(ix.InputError, match="has 3 rows"):
        stream.reset([3])
    stream.reset()
    assert_same(sums(stream, X[:, :2]), X[:, :2].cumsum(0))


def test_a_failed_step_leaves_the_state(stream):
    sums(stream, X[:2])
    with pytest.raises(ix.Error):
        stream.step({"x": np.ones((3, 5))})
    assert_same(sums(stream, X[2:]), X.cumsum(0)[2:])
    assert stream.steps == 4


def test_feeds_are_still_converted_after_steps_that_needed_nothing(stream):
    steps = [X[0], X[1], X[2].astype(np.float64), np.asfortranarray(X[3])]
    assert_same(sums(stream, steps), X.cumsum(0))


def test_a_stream_in_float64():
    session = ex.Session(accumulator(), "reference", precision="float64")
    assert_same(sums(ex.Stream(session), X), X.astype(np.float64).cumsum(0), rtol=1e-12, atol=0)


def test_saved_state_resumes_on_another_backend(stream, tmp_path):
    sums(stream, X[:2])
    stream.save(tmp_path / "state")
    resumed = stream_of(accumulator(), "reference")
    resumed.restore(tmp_path / "state")
    assert_same(sums(resumed, X[2:]), X.cumsum(0)[2:])


def test_state_on_a_device_is_not_copied_back(monkeypatch):
    session = ex.Session(accumulator(), threads=1)
    session.runtime.accelerated = True
    copies, to_host = [], session.runtime.to_host
    monkeypatch.setattr(session.runtime, "to_host", lambda h: copies.append(h) or to_host(h))
    assert_same(sums(ex.Stream(session), X), X.cumsum(0))
    assert len(copies) == len(X)  # one for each y


@pytest.mark.gpu
def test_state_stays_on_cuda():
    stream = stream_of(accumulator(), "cuda")
    assert_same(sums(stream, X), X.cumsum(0))
    assert stream._state["total"].device_name() == "cuda"


def test_foreign_state_is_refused(tmp_path):
    path, retrained = tmp_path / "state.npz", hidden_cell()
    retrained.graph.initializer[1].raw_data = bytes(len(retrained.graph.initializer[1].raw_data))
    stream, other = stream_of(hidden_cell()), stream_of(retrained)
    stream.step({"x": SEQUENCE})
    stream.save(path)
    with pytest.raises(ix.InputError, match="another model"):
        other.restore(path)

    saved = dict(np.load(path))
    np.savez(
        path, **saved | {"header": json.dumps(json.loads(saved["header"].item()) | {"version": 9})}
    )
    with pytest.raises(ix.FileError, match="version 9"):
        stream.restore(path)
    np.savez(path, h=X)
    with pytest.raises(ix.FileError, match="not a stream's saved state"):
        stream.restore(path)


def in_pieces(stream, sizes=(1, 5, 6)):
    pieces = np.split(SEQUENCE, np.cumsum(sizes)[:-1], axis=1)
    return np.concatenate([stream.step({"x": piece})["y"] for piece in pieces], axis=1)


LEARNED = """rows = Shape <start = 0, end = 1> (x)
    one = Constant <value_ints = [1]> ()
    shape = Concat <axis = 0> (one, rows, one)
    first = Expand(learned, shape)"""


@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize("op_type", ["LSTM", "GRU", "RNN"])
@pytest.mark.parametrize("start", [{}, {"before": LEARNED, "inputs": ', "", "", first'}])
def test_hidden_state_streams_like_a_whole_run(op_type, start, backend):
    model = hidden_cell(op_type, **start)
    assert_same(in_pieces(stream_of(model, backend)), run_onnxruntime(model, {"x": SEQUENCE})[0])


def test_a_cell_inside_a_function_is_exposed():
    model = hidden_cell("GRU")
    expected = run_onnxruntime(model, {"x": SEQUENCE})[0]
    cell = next(node for node in model.graph.node if node.op_type == "GRU")
    opsets = [onnx.helper.make_opsetid("", 17)]
    function = onnx.helper.make_function("own", "Cell", cell.input, cell.output, [cell], opsets)
    model.functions.append(function)
    model.opset_import.add(domain="own", version=1)
    cell.CopyFrom(onnx.helper.make_node("Cell", cell.input, cell.output, domain="own"))
    assert_same(in_pieces(stream_of(model)), expected)


def test_a_saved_rewrite_is_valid_and_resets_rows_to_the_learned_state(tmp_path):
    model = hidden_cell(before=LEARNED, inputs=', "", "", first')
    ix.save(ix.expose_state(model), tmp_path / "exposed.onnx")
    onnx.checker.check_model(tmp_path / "exposed.onnx", full_check=True)
    stream = stream_of(tmp_path / "exposed.onnx")
    first = in_pieces(stream)
    stream.reset([1])
    second = in_pieces(stream)
    assert_same(second[1], first[1])
    assert not np.allclose(second[0], first[0], atol=1e-3)


def test_builder_layers_with_lengths_can_be_exposed():
    x, lengths = ix.input("x", "float32", ["batch", "time", 3]), ix.input("n", "int32", ["batch"])
    w, r, b = (RNG.normal(size=shape).astype("f") for shape in ((1, 16, 3), (1, 16, 4), (1, 16)))
    y = ix.lstm_sequence(x, 0, 0, lengths, w, r, b, 4, "forward")[0].squeeze(1)
    session = ex.Session(ix.build({"y": y}))
    stream = ex.Stream(session)
    parts = [stream.step({"x": part, "n": [4, 4]})["y"] for part in np.split(SEQUENCE, 3, axis=1)]
    assert_same(np.concatenate(parts, 1), session.run({"x": SEQUENCE, "n": [12, 12]})["y"])


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"attributes": ', direction = "bidirectional"'}, "is bidirectional"),
        ({"attributes": ', direction = "reverse"'}, "is reverse"),
        ({"after": "y = Softmax <axis = 1> (z)"}, "Softmax 'y' depends on samples outside"),
        ({"after": "m = Transpose <perm = [0, 2, 1]> (z) y = GlobalAveragePool(m)"}, "Pool 'y'"),
        (
            {"before": "first = MatMul(t, learned)", "inputs": ', "", "", first'},
            "computes its first",
        ),
    ],
)
def test_a_model_that_cannot_be_streamed_is_told_why(settings, reason):
    with pytest.raises(ix.ModelError, match=reason):
        in_pieces(stream_of(ix.expose_state(hidden_cell(**settings))))


def test_the_state_of_a_backward_cell_is_carried_only_if_that_is_asked_for():
    model = parsed(
        """(float[t, 2, 3] x, float[1, 2, 4] h0) => (float[t, 1, 2, 4] y, float[1, 2, 4] hn) {
        y, hn = RNN <hidden_size = 4, direction = "reverse"> (x, W, R, "", "", h0)
    }""",
        W=(1, 4, 3),
        R=(1, 4, 4),
    )
    with pytest.raises(ix.ModelError, match="is reverse"):
        stream_of(model)
    assert stream_of(model, state={"h0": "hn"}).pairs == {"h0": "hn"}


@pytest.mark.parametrize(
    ("shape", "before"),
    [
        ((12, 2, 3), "t = Add(bias, x)"),  # as PyTorch exports a Linear
        ((12, 3), "a = Constant <value_ints = [1]> () t = Unsqueeze(x, a)"),
    ],
)
@pytest.mark.parametrize("steps", [3, 12])
def test_time_comes_first_where_the_cell_reads_it_so(shape, before, steps):
    model = parsed(
        f"""(float[{"?, " * (len(shape) - 1)}3] x) => (y) {{
        {before}
        s = GRU <hidden_size = 4> (t, W, R)
        y = Squeeze(s)
    }}""",
        W=(1, 12, 3),
        R=(1, 12, 4),
        bias=(3,),
    )
    stream, x = stream_of(model), RNG.normal(size=shape).astype(np.float32)
    whole = run_onnxruntime(model, {"x": x})[0]
    pieces = [stream.step({"x": piece})["y"] for piece in np.split(x, steps)]
    assert_same(np.reshape(pieces, whole.shape), whole)


def test_no_state_runs_each_frame_alone():
    model = hidden_cell(attributes=', direction = "bidirectional"')
    stream = stream_of(model, state={})
    in_pieces(stream)
    assert_same(stream.step({"x": SEQUENCE})["y"], run_onnxruntime(model, {"x": SEQUENCE})[0])


def test_declared_context_and_rate_are_supplied(tmp_path):
    x, rate = ix.input("x", "float32", ["batch", "n"]), ix.input("rate", "int64", [])
    metadata = ix.streaming_metadata(input="x", window=3, context=1, rate=100, rate_input="rate")
    model = ix.build({"frame": x + 0, "told": rate + 0}, metadata=metadata)
    stream = stream_of(model)
    first = stream.step({"x": [[1, 2, 3], [4, 5, 6]]})
    assert (first["frame"][0].tolist(), first["told"]) == ([0, 1, 2, 3], 100)
    stream.reset([1])
    stream.save(tmp_path / "state")
    stream = stream_of(model)
    stream.restore(tmp_path / "state")
    assert stream.step({"x": np.ones((2, 3))})["frame"].tolist() == [[3, 1, 1, 1], [0, 1, 1, 1]]
    with pytest.raises(ix.InputError, match="1 samples of context and 3 new"):
        stream.step({"x": np.ones((2, 7))})
    with pytest.raises(ix.InputError, match="needs 1 samples of context"):
        ex.run_series(stream.session, {"x": np.ones(9)}, context=0)
    with pytest.raises(ix.InputError, match="works at 100 Hz, not 50"):
        stream.step({"x": np.ones((2, 4)), "rate": 50})


def test_state_is_refused_where_two_weights_have_changed_places(tmp_path):
    text = (
        "(float[2] x, float[2] h) => (float[2] hn) { p = Mul(x, a) q = Mul(h, b) hn = Add(p, q) }"
    )
    stream = stream_of(parsed(text, a=2, b=2))
    stream.step({"x": [1, 2]})
    stream.save(tmp_path / "state")
    with pytest.raises(ix.InputError, match="other weights"):
        stream_of(parsed(text, b=2, a=2)).restore(tmp_path / "state")
    reordered = parsed(text, a=2, b=2)
    reordered.graph.initializer.reverse()
    stream_of(reordered).restore(tmp_path / "state")


def test_threads_that_share_a_stream_take_turns(stream, tmp_path):
    ones = {"x": np.ones((1, 2), np.float32)}

    def work(number):
        seen = [stream.step(ones)["y"][0, 0] / 2 for _ in range(200)]
        stream.save(tmp_path / str(number))
        return seen

    with ThreadPoolExecutor(4) as pool:
        assert sorted(sum(pool.map(work, range(4)), [])) == list(range(1, 801))  # noqa: RUF017
    for number in range(4):
        stream.restore(tmp_path / str(number))
        assert stream.state["total"][0, 0] == stream.steps


def test_a_copy_goes_on_by_itself(stream):
    sums(stream, X[:2])
    for other in (copy.copy(stream), copy.deepcopy(stream), stream):
        assert_same(sums(other, X[2:]), X.cumsum(0)[2:])
