import json
import tracemalloc

import numpy as np
import onnx
import pytest

import executor as ex
import interchange as ix
from executor.cli import main
from tests.support.nodes import assert_same, run_onnxruntime
from tests.support.sequences import hidden_cell, parsed

RNG = np.random.default_rng(0)
LENGTHS = [9, 1, 4, 4, 2, 8, 9, 3, 4]


def sequences(*features):
    return [RNG.normal(size=(length, *features)).astype(np.float32) for length in LENGTHS]


def batched(model, samples, backend="cpu", **settings):
    """The results, and the shape of `x` in each run."""
    session, shapes = ex.Session(model, backend, threads=1), []
    run = session.run
    session.run = lambda feeds, outputs: shapes.append(feeds["x"].shape) or run(feeds, outputs)
    return ex.run_batched(session, samples, **settings), shapes


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_lengths_are_filled_in_and_the_order_is_kept(backend):
    model, samples = onnx.load(ix.example_path("tagger")), sequences(8)
    results, shapes = batched(model, samples, backend, batch_size=5)
    assert shapes[-2:] == [(5, 4, 8), (4, 9, 8)]
    for x, result in zip(samples, results, strict=True):
        (alone,) = run_onnxruntime(model, {"x": x[None], "lengths": np.int32([len(x)])})
        assert_same(result["logits"], alone[0])


def masked_sum(shape):
    return parsed(f"""(float{shape} x, float{shape} attention_mask) => (total, pairs) {{
        kept = Mul(x, attention_mask)
        total = Einsum <equation = "bt->b"> (kept)
        pairs = Einsum <equation = "bs,bt->bst"> (x, x)
    }}""")


@pytest.mark.parametrize("gives_mask", [False, True])
def test_masks_and_results_with_no_or_two_time_axes(gives_mask):
    samples = sequences()
    given = (
        [{"x": x, "attention_mask": np.ones(len(x))} for x in samples] if gives_mask else samples
    )
    results, shapes = batched(masked_sum("[b, t]"), given, pad_value=7)
    assert shapes[-1] == (9, 9)
    for x, result in zip(samples, results, strict=True):
        assert_same(result["total"], x.sum())
        assert_same(result["pairs"], np.outer(x, x))


def test_a_model_of_fixed_sizes_gets_full_batches():
    samples = sequences()
    results, shapes = batched(masked_sum("[4, 10]"), samples, outputs=["total", "kept"])
    assert set(shapes) == {(4, 10)}
    for x, result in zip(samples, results, strict=True):
        assert_same(result["total"], x.sum())
        assert_same(result["kept"], x)
    with pytest.raises(ix.InputError, match="at most 10"):
        batched(masked_sum("[4, 10]"), [np.ones(11)])


def test_time_may_come_first():
    model = parsed(
        """(float[?, ?, 3] x, int32[?] n) => (y, h) {
        y, h = GRU <hidden_size = 4, direction = "reverse"> (x, W, R, "", n)
    }""",
        W=(1, 12, 3),
        R=(1, 12, 4),
    )
    samples = sequences(3)
    results, shapes = batched(model, samples)
    assert shapes[-1] == (9, 9, 3)
    for x, result in zip(samples, results, strict=True):
        y, h = run_onnxruntime(model, {"x": x[:, None], "n": np.int32([len(x)])})
        assert_same(result["y"], y[:, :, 0])
        assert_same(result["h"], h[:, 0])


def test_without_lengths_only_equal_lengths_share_a_batch():
    model, samples = hidden_cell(attributes=', direction = "bidirectional"'), sequences(3)
    results, shapes = batched(model, samples)
    assert (3, 4, 3) in shapes
    for x, result in zip(samples, results, strict=True):
        assert_same(result["y"], run_onnxruntime(model, {"x": x[None]})[0][0])


@pytest.mark.parametrize("axis", [0, 1], ids=["rows mix", "the mask is ignored"])
def test_what_batching_would_change_is_not_batched(axis):
    model = parsed(
        f"(float[b, t] x, float[b, t] mask) => (y) {{ y = Softmax <axis = {axis}> (x) }}"
    )
    samples = sequences()
    for x, result in zip(samples, batched(model, samples)[0], strict=True):
        assert_same(result["y"], np.exp(x) / np.exp(x[None]).sum(axis))


def test_padding_is_noticed_in_a_result_with_a_stride():
    model = parsed("""(float[b, t] x, float[b, t] mask) => (y)
        <int64[1] start = {0}, int64[1] end = {99}, int64[1] axis = {1}, int64[1] step = {2}> {
        y = Slice(x, start, end, axis, step)
    }""")
    samples = [np.arange(length, dtype=np.float32) for length in (5, 6, 9)]
    for x, result in zip(samples, batched(model, samples)[0], strict=True):
        assert_same(result["y"], x[::2])


def test_a_bad_sample_is_named():
    with pytest.raises(ix.InputError, match=r"sample 1 must be float32\[batch,time,8\]"):
        batched(ix.example_path("tagger"), [np.ones((2, 8)), np.ones((2, 7))])
    assert batched(ix.example_path("tagger"), []) == ([], [])


def test_the_command_takes_lines_or_a_folder(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(masked_sum("[b, t]"), "model.onnx")
    (tmp_path / "in.jsonl").write_text('[1, 2, 3]\n\n{"x": [4]}\n')
    assert main(["batch", "model.onnx", "in.jsonl", "-t", "total"]) == 0
    lines = map(json.loads, capsys.readouterr().out.splitlines())
    assert [line["outputs"] for line in lines] == [{"total": 6}, {"total": 4}]

    (tmp_path / "in").mkdir()
    np.save("in/a.npy", [1.0, 2.0])
    np.savez("in/b.npz", x=[5.0])
    (tmp_path / "in" / "c.csv").write_text("1\n1\n2\n")
    assert main(["batch", "model.onnx", "in", "-o", "out"]) == 0
    assert [np.load(f"out/{name}.npz")["total"] for name in "abc"] == [3, 5, 4]

    (tmp_path / "in" / "c.csv").rename("in/A.csv")  # A.npz is a.npz on Windows and macOS.
    assert main(["batch", "model.onnx", "in", "-o", "twins"]) == 0
    assert [np.load(f"twins/{name}.npz")["total"] for name in ("a.npy", "A.csv")] == [3, 4]


def test_the_command_holds_a_bounded_number_of_samples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(masked_sum("[b, t]"), "model.onnx")

    def peak(count):
        lines = (json.dumps([number] * (2000 + number % 7)) for number in range(count))
        (tmp_path / "in.jsonl").write_text("\n".join(lines))
        tracemalloc.start()
        arguments = f"batch model.onnx in.jsonl -t total -t kept --batch-size 4 -o {count}"
        assert main(arguments.split()) == 0
        return tracemalloc.get_traced_memory()[1], tracemalloc.stop()

    peak(2)
    assert peak(400)[0] < 1.5 * peak(130)[0]
    for number in (0, 63, 64, 399):
        assert np.load(f"400/{number}.npz")["total"] == number * (2000 + number % 7)


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2)], ids=["time first", "batch first"])
def test_unnamed_axes_are_followed_through_a_reshape(order):
    rng = np.random.default_rng(0)
    w, r = (rng.normal(size=(1, 2, size)).astype(np.float32) for size in (3, 2))
    x = ix.input("x", "float32", [None, None, 3]).permute(order)
    shape = ix.op.concat(ix.op.shape(x, end=2), [-1], axis=0)
    _, last = ix.op.rnn(ix.op.reshape(x, shape), w, r, hidden_size=2)
    samples = [rng.normal(size=(length, 3)) for length in (4, 2, 4)]
    results = ex.run_batched(ex.Session(ix.build({"last": last[0]})), samples)
    for sample, result in zip(samples, results, strict=True):
        state = np.zeros(2)
        for row in sample:
            state = np.tanh(w[0] @ row + r[0] @ state)
        np.testing.assert_allclose(result["last"], state, atol=1e-5)
