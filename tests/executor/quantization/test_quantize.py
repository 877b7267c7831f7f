"""Narrowed files on plain onnxruntime, with the error worked out here on samples of our own."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest

import executor as ex
import interchange as ix
from executor.cli import main
from interchange import op
from tests.support.folders import WORDS, text_folder


def weight(name, *shape):
    values = np.random.default_rng(list(name.encode())).normal(0, shape[0] ** -0.5, shape)
    return ix.parameter(values.astype("f"), name)


def draws(*shape, count=12, seed=0, scale=1):
    rng = np.random.default_rng(seed)
    return [{"x": (rng.normal(size=shape) * scale).astype("f")} for _ in range(count)]


def perceptron():
    x = ix.input("x", "float32", ["n", 64])
    return ix.build({"y": ix.tanh(x @ weight("w1", 64, 128)) @ weight("w2", 128, 64)})


def loop():
    x, w = ix.input("x", "float32", ["n", 64]), weight("w", 64, 64)
    return ix.build({"y": op.loop(2, True, x, body=lambda _, go, h: [go, ix.tanh(h @ w)])[0]})


def scan():
    x, w = ix.input("x", "float32", ["n", 64]), weight("w", 64, 64)

    def step(state, row):
        state = ix.tanh(state / 4 + row @ w)
        return [state, state]

    return ix.build({"y": op.scan(ix.zeros(1, 64), x[:, None], body=step, num_scan_inputs=1)[1]})


def convolutions():
    x = ix.input("x", "float32", ["n", 8, 12, 12])
    hidden = ix.relu(ix.conv2d(x, weight("k1", 32, 8, 3, 3), padding=1))
    return ix.build({"y": ix.conv2d(hidden, weight("k2", 16, 32, 3, 3))})


def branches():
    x = ix.input("x", "float32", ["n", 64])
    a, b = weight("a", 64, 64), weight("b", 64, 64)
    return ix.build({"y": ix.cond(x.sum() > 0, lambda: x @ a, lambda: ix.tanh(x @ b))})


def outputs(model, samples):
    session = onnxruntime.InferenceSession(ix.to_proto(model).SerializeToString())
    return np.array([session.run(None, feeds)[0] for feeds in samples], float)


def error(model, original, samples):
    found, right = outputs(model, samples), outputs(original, samples)
    return np.linalg.norm(found - right) / np.linalg.norm(right)


def operators(model):
    return {node.op_type for node in model.graph.all_nodes()}


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (perceptron, (16, 64)),
        (convolutions, (2, 8, 12, 12)),
        *((f, (16, 64)) for f in (branches, loop, scan)),
    ],
)
@pytest.mark.parametrize(
    ("to", "settings", "budget", "size"),
    [
        ("float16", {}, 0.002, 0.51),
        ("bfloat16", {}, 0.02, 0.51),
        ("int8", {}, 0.04, 0.31),
        ("int8", {"activations": "static"}, 0.05, 0.31),
        ("int4", {}, 0.2, 0.28),
    ],
)
def test_a_smaller_standard_model_within_the_budget(make, shape, to, settings, budget, size):
    model = make()
    result = ex.quantize(model, to, feeds=draws(*shape), max_error=budget, **settings)
    assert result.ok
    assert result.size <= size * result.size_before
    assert 0 < error(result.model, model, draws(*shape, seed=1)) <= budget
    proto = ix.to_proto(result.model)
    onnx.checker.check_model(proto, full_check=True)
    assert {node.domain for node in result.model.graph.all_nodes()} == {""}
    assert [v.type for v in proto.graph.output] == [v.type for v in ix.to_proto(model).graph.output]


@pytest.mark.parametrize("to", ["float16", "bfloat16", "int8"])
def test_recurrent_layers(to):
    samples = [ex.generate_feeds("example:tagger", sizes={"time": 20}, seed=n) for n in range(16)]
    result = ex.quantize("example:tagger", to, feeds=samples[:12], max_error=0.03)
    assert result.size <= 0.55 * result.size_before  # Its small biases may stay float32.
    assert 0 < error(result.model, "example:tagger", samples[-1:]) <= 0.03


def test_a_smaller_budget_gives_a_larger_model_and_says_why():
    loose, tight = (
        ex.quantize(perceptron(), "int4", feeds=draws(16, 64), max_error=e) for e in (0.3, 0.02)
    )
    assert (loose.kept, loose.size < tight.size) == ({}, True)
    assert all("would add an error" in reason for reason in tight.kept.values())
    assert len(tight.kept) == 2
    assert error(tight.model, perceptron(), draws(16, 64, seed=1)) <= 0.02


def test_what_would_overflow_in_true_half_precision_stays_wide():
    x = ix.input("x", "float32", ["n", 64])
    hidden = x @ weight("w", 64, 64)
    model = ix.build({"y": hidden / op.sqrt((hidden * hidden).mean(-1, keepdim=True))})
    samples = draws(4, 64, scale=400)
    result = ex.quantize(model, "float16", feeds=samples, max_error=0.005)
    assert any("overflow" in reason for reason in result.kept.values())
    found = ex.Session(result.model, "reference").run(samples[0])["y"]
    np.testing.assert_allclose(found, outputs(model, samples)[0], atol=0.01)


def test_outliers_of_the_activations_move_into_the_weights():
    scale = np.where(np.arange(64) % 32, 1, 60)
    w = np.random.default_rng(0).normal(size=(64, 256)) / scale[:, None]
    model = ix.build({"y": ix.input("x", "float32", ["n", 64]) @ ix.parameter(w.astype("f"), "w")})
    result = ex.quantize(model, feeds=draws(64, 64, scale=scale), max_error=0.02)
    assert "MatMulInteger" in operators(result.model)
    assert error(result.model, model, draws(64, 64, scale=scale, seed=1)) <= 0.02


def test_onnxruntimes_own_operators_when_asked_for():
    result = ex.quantize(
        perceptron(), "int4", feeds=draws(16, 64), max_error=0.2, own_operators=True
    )
    assert "MatMulNBits" in operators(result.model)
    assert error(result.model, perceptron(), draws(16, 64, seed=1)) <= 0.2


def test_onnxruntimes_own_lstm_when_asked_for():
    w, r = (weight(name, 1, 128, 32).detach() / 6 for name in "wr")
    w, r = (ix.parameter(ex.evaluate(x), name) for x, name in ((w, "w"), (r, "r")))
    y = op.lstm(ix.input("x", "float32", ["t", "n", 32]), w, r, hidden_size=32)[0]
    model, settings = ix.build({"y": y}), {"max_error": 0.1, "own_operators": True}
    result = ex.quantize(model, feeds=draws(9, 2, 32), **settings)
    assert "DynamicQuantizeLSTM" in operators(result.model)
    assert error(result.model, model, draws(9, 2, 32, seed=1)) <= 0.1


def test_a_weight_that_can_no_longer_be_fed_is_named():
    model = perceptron()
    model.graph.inputs.append(model.graph.initializers["w1"])
    result = ex.quantize(model, feeds=draws(16, 64), max_error=0.05)
    assert "w1" in result.notes[0]
    assert [value.name for value in result.model.graph.inputs] == ["x"]


@pytest.mark.parametrize("layout", ["cache", "onnx folder", "two decoders", "merged"])
def test_a_folder_is_judged_on_real_decodes_and_still_generates(layout, tmp_path, capsys):
    source, copy = text_folder(tmp_path / "source", layout), tmp_path / "copy"
    (source / "LICENSE").write_text("MIT")
    prompts = [" ".join(WORDS[at : at + 5]) for at in range(6, 18)]
    (tmp_path / "prompts.txt").write_text("\n".join(prompts[:8]))
    command = ["quantize", source, "--to", "float16", "-i", tmp_path / "prompts.txt", "-o", copy]
    assert main([*map(str, command), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert 0 < found["error"] == max(part["error"] for part in found["parts"].values())
    assert found["size"] < 0.7 * found["size_before"]
    assert {p.name for p in source.rglob("*.*")} | {"LICENSE"} <= {p.name for p in copy.rglob("*")}
    assert ex.generate(copy, prompts[8:], max_tokens=3) == ex.generate(
        source, prompts[8:], max_tokens=3
    )
    assert main(list(map(str, command))) == 2
    assert "already exists" in capsys.readouterr().err


def test_a_folder_takes_texts_and_no_tensors(tmp_path):
    with pytest.raises(ix.InputError, match="are texts"):
        ex.quantize(text_folder(tmp_path), feeds=draws(2))


def test_a_path_is_not_taken_for_a_text(tmp_path):
    source = text_folder(tmp_path / "source")
    (tmp_path / "talk.wav").touch()
    with pytest.raises(ix.InputError, match="are texts"):
        ex.quantize(source, feeds=[str(tmp_path / "talk.wav")])
    with pytest.raises(ix.InputError, match="holds no recording"):
        ex.quantize(source, feeds=source)
    (tmp_path / "prompts.txt").write_text("a b c\nd e f\n")
    read, listed = (
        ex.quantize(source, "float16", feeds=feeds)
        for feeds in (str(tmp_path / "prompts.txt"), ["a b c", "d e f"])
    )
    assert read.error == listed.error


def test_a_text_without_tokens_is_refused(tmp_path):
    with pytest.raises(ix.InputError, match="has no token"):
        ex.quantize(text_folder(tmp_path), feeds=[" "])


def test_a_metric_takes_the_place_of_the_error():
    def worst(right, found):
        return np.abs(found["y"] - right["y"]).max()

    result = ex.quantize(perceptron(), "int4", feeds=draws(16, 64), max_error=0.05, metric=worst)
    found, right = (outputs(m, draws(16, 64, seed=1)) for m in (result.model, perceptron()))
    assert result.ok
    assert 0 < np.abs(found - right).max((1, 2)).mean() <= 0.05


def test_derived_samples_are_said_to_be_weaker():
    assert "weaker" in ex.quantize(perceptron(), max_error=0.05).notes[0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"to": "int3"}, "is one of"),
        ({"max_error": 0}, "above 0"),
        ({"to": "float16", "activations": "static"}, "for integers"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ix.InputError, match=message):
        ex.quantize(perceptron(), **settings)


def test_the_command_and_a_budget_that_cannot_be_met(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    ix.save(perceptron(), "model.onnx")
    np.save("x.npy", draws(128, 64)[0]["x"])
    command = ["quantize", "model.onnx", "-i", "x=x.npy", "-o", "small.onnx", "--max-error"]
    assert main([*command, "0.002", "--to", "float16", "--html", "page.html"]) == 0
    assert "OK: float16" in capsys.readouterr().out
    assert "Size against error" in (tmp_path / "page.html").read_text("utf-8")
    assert main([*command, "1e-6", "--json"]) == 1
    report = json.loads(capsys.readouterr().out)
    assert (report["version"], report["ok"]) == (1, False)
    measured = error("small.onnx", "model.onnx", draws(16, 64, seed=1))
    assert report["error"] == pytest.approx(measured, rel=0.2)
