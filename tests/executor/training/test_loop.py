"""Validation, schedules, clipping, accumulation, recomputation, heads, and kinds of data."""

import json

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from scipy.special import log_softmax

import executor as ex
import interchange as ix
from executor.cli import main
from interchange import nn
from tests.support.folders import END, WORDS, encode, scores, text_folder

RNG = np.random.default_rng(0)
WEIGHTS = [RNG.normal(0, 0.5, (4, 4)).astype("f") for _ in range(12)]
X, CLASSES = RNG.normal(size=(24, 4)).astype("f"), RNG.integers(4, size=24)
DATA = {"x": X, "target": CLASSES}
BATCHES = [{"x": X[at : at + 4], "target": CLASSES[at : at + 4]} for at in range(0, 24, 4)]


def network(depth=2, dropout=False):
    y = ix.input("x", "float32", ["batch", 4])
    for number, weight in enumerate(WEIGHTS[:depth]):
        y = y + (y @ ix.parameter(weight, f"w{number}")).tanh()
        y = ix.dropout(y, 0.5) if dropout and number == depth // 2 else y
    return ix.build({"logits": y})


def logits(model, **feeds):
    return ex.Session(model).run(feeds or {"x": X})["logits"]


def cross_entropy(found, classes):
    return -np.take_along_axis(log_softmax(found, -1), np.array(classes)[:, None], 1).mean()


@pytest.mark.peers
@pytest.mark.parametrize("is_on_device", [False, True])
@pytest.mark.parametrize(
    ("schedule", "warmup", "clip", "accumulate"),
    [
        ("constant", 3, None, 1),
        ("linear", 2, 0.1, 1),
        ("cosine", 0, 0.3, 4),
        ("cosine", 0.25, 9, 2),
    ],
)
def test_losses_equal_pytorchs(schedule, warmup, clip, accumulate, is_on_device, monkeypatch):
    import torch
    from transformers import get_scheduler

    if is_on_device:
        monkeypatch.setattr("executor.stepping.on_device", lambda runtime: runtime)
    weights = [torch.tensor(w, requires_grad=True) for w in WEIGHTS[:2]]
    groups = [BATCHES[at : at + accumulate] for at in range(0, 6, accumulate)] * 3
    optimizer, right = torch.optim.AdamW(weights, 0.05), []
    first = int(np.ceil(warmup * len(groups))) if warmup < 1 else warmup
    rates = get_scheduler(
        schedule.replace("constant", "constant_with_warmup"), optimizer, first, len(groups)
    )
    for group in groups:
        optimizer.zero_grad()
        right.append(0)
        for batch in group:
            y = torch.tensor(batch["x"])
            for w in weights:
                y = y + (y @ w).tanh()
            loss = torch.nn.functional.cross_entropy(y, torch.tensor(batch["target"])) / len(group)
            loss.backward()
            right[-1] += loss.item()
        torch.nn.utils.clip_grad_norm_(weights, clip or np.inf)
        optimizer.step()
        rates.step()
    settings = {"schedule": schedule, "warmup": warmup, "clip": clip, "accumulate": accumulate}
    result = ex.train(network(), BATCHES, "cross_entropy", lr=0.05, epochs=3, **settings)
    np.testing.assert_allclose(result.losses, right, rtol=1e-4)


def test_any_iterable_of_batches():
    class Unsized:
        def __iter__(self):
            return ((batch["x"], batch["target"]) for batch in BATCHES)

    right = ex.train(network(), BATCHES, "cross_entropy", epochs=2).losses
    for data in Unsized(), iter(BATCHES):
        assert ex.train(network(), data, "cross_entropy", epochs=2).losses == right
    assert ex.train(network(), iter(BATCHES), "cross_entropy").losses == right[:6]


def test_validation_keeps_the_best_epoch_and_stops_early():
    unseen = {"x": X, "target": (CLASSES + 1) % 4}  # Learning the data makes this worse.
    largest = {"largest": lambda prediction, _: prediction.max(1).mean()}
    settings = {"validation": unseen, "metrics": largest, "patience": 2, "batch_size": 5}
    result = ex.train(network(), DATA, "cross_entropy", lr=0.1, epochs=50, **settings)
    assert len(result.validation) == result.best_epoch + 2 < 50
    found = logits(result.model)
    assert result.validation[result.best_epoch - 1] == pytest.approx(
        {
            "loss": cross_entropy(found, unseen["target"]),
            "accuracy": np.mean(found.argmax(1) == unseen["target"]),
            "largest": found.max(1).mean(),
        },
        rel=1e-5,
    )


def test_a_split_is_never_trained_on():
    seen = []
    spy = {"spy": lambda _, target: seen.extend(target.ravel()) or 0}
    x = ix.input("x", "float32", ["batch", 24])
    model = ix.build({"y": x @ ix.parameter(np.zeros((24, 1), "f"), "w")})
    data = {"x": np.eye(24, dtype="f"), "target": np.arange(1, 25, dtype="f")[:, None]}
    result = ex.train(model, data, "mse", validation=0.25, metrics=spy, batch_size=4)
    untouched = np.flatnonzero(result.model.graph.initializers["w"].const_value.numpy() == 0)
    assert sorted(seen) == list(untouched + 1)
    assert len(seen) == 6


@pytest.mark.parametrize("data", [DATA, BATCHES])
@pytest.mark.parametrize("stop", [2, 3, 7])
def test_a_resumed_run_equals_a_whole_one(data, stop, tmp_path):
    def interrupt(step, *_):
        if step == stop:
            raise KeyboardInterrupt

    settings = {"validation": BATCHES[:1], "schedule": "cosine", "warmup": 1, "accumulate": 2}
    settings |= {"loss": "cross_entropy", "lr": 0.3, "epochs": 4, "batch_size": 4}
    whole = ex.train(network(), data, **settings)
    settings["checkpoint"] = tmp_path / "run.npz"
    with pytest.raises(KeyboardInterrupt):
        ex.train(network(), data, progress=interrupt, **settings)
    for resumed in (ex.train(network(), data, **settings) for _ in range(2)):
        assert (resumed.losses, resumed.validation) == (whole.losses, whole.validation)
        np.testing.assert_array_equal(logits(resumed.model), logits(whole.model))
    with pytest.raises(ix.InputError, match="other schedule"):
        ex.train(network(), data, **settings | {"epochs": 5})


@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize("dropout", [False, True])
def test_recomputation_changes_no_result(backend, dropout):
    model, found = network(12, dropout), []
    for recompute in False, True:
        step = ix.training_step(model, "cross_entropy", optimizer="sgd", recompute=recompute)
        feeds = DATA | ix.initial_state(step, model)
        found.append(ex.Session(step, backend, seed=1).run(feeds))
        counts = [sum(n.op_type == name for n in step.graph) for name in ("Tanh", "Dropout")]
        assert (counts[0] > 18, counts[1]) == (recompute, dropout)
    for name in found[0] if backend == "cpu" or not dropout else ():
        np.testing.assert_allclose(found[1][name], found[0][name], rtol=1e-4, atol=1e-6)


def test_recomputation_through_a_recurrent_layer():
    feeds = ex.generate_feeds("example:tagger", sizes={"batch": 4, "time": 6})
    data = feeds | {"target": np.ones((4, 6), int)}
    plain, lean = (
        ex.train("example:tagger", data, "cross_entropy", epochs=3, recompute=r)
        for r in (False, True)
    )
    np.testing.assert_allclose(lean.losses, plain.losses, rtol=1e-5)


def encoder():
    ids, mask = (ix.input(n, "int64", ["batch", "time"]) for n in ("input_ids", "attention_mask"))
    states = nn.Linear(8, 8)(nn.Embedding(len(WORDS), 8)(ids))
    return ix.build({"hidden": ix.where(mask[..., None] > 0, states, 99.0)})


def test_a_head_pools_the_real_positions():
    model = encoder()
    feeds = {"input_ids": np.array([[3, 4, 5]]), "attention_mask": np.array([[1, 1, 0]])}
    hidden = ex.Session(model).run(feeds)["hidden"]
    for pooling, read in {
        "mean": hidden[:, :2].mean(1),
        "first": hidden[:, 0],
        "none": hidden,
    }.items():
        headed = ix.with_head(model, 3, pooling=pooling)
        w, b = (
            headed.graph.initializers[f"classifier.{k}"].const_value.numpy()
            for k in ("weight", "bias")
        )
        np.testing.assert_allclose(logits(headed, **feeds), read @ w.T + b, rtol=1e-4, atol=1e-5)


def test_lengths_do_not_count_the_steps_of_a_strided_encoder():
    feeds = ex.generate_feeds("example:tagger", sizes={"time": 6})
    assert logits(ix.with_head("example:tagger", 2), **feeds).shape == (3, 2)
    x, lengths = ix.input("x", "float32", ["n", "time", 8]), ix.input("lengths", "int32", ["n"])
    strided = ix.build({"y": ix.as_function("example:tagger")(x, lengths)["logits"][:, ::2]})
    with pytest.raises(ix.ExecutionError, match="an output for each input step"):
        logits(ix.with_head(strided, 2), **feeds)


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return str(path)


@pytest.mark.parametrize("options", [[], ["--lora", "2", "--merge"]])
def test_a_classifier_from_texts_with_the_command(options, tmp_path, capsys):
    folder = text_folder(tmp_path / "encoder")
    ix.save(encoder(), folder / "model.onnx")
    texts = {
        label: [f"{w} " * n for w in words for n in range(1, 9)]
        for label, words in {"yes": "ab", "no": "cd"}.items()
    }
    records = [{"text": text, "label": label} for label, own in texts.items() for text in own]
    data, out = write_lines(tmp_path / "data.jsonl", records), tmp_path / "tuned"
    settings = "--head 0 --validation 0.2 --epochs 20 --lr 0.05 --batch-size 8 --json"
    assert (
        main(["train", str(folder), "-i", data, "-o", str(out), *settings.split(), *options]) == 0
    )
    found = json.loads(capsys.readouterr().out)
    assert found["validation"][found["best_epoch"] - 1]["accuracy"] == 1
    labels = json.loads(ix.load(out / "model.onnx").metadata_props["onnxloom.labels"])["labels"]
    feeds = {"input_ids": [encode("a b"), encode("d c")], "attention_mask": np.ones((2, 2), int)}
    assert [labels[n] for n in logits(out / "model.onnx", **feeds).argmax(1)] == ["yes", "no"]


def test_next_token_counts_the_answer_alone(tmp_path):
    records = [{"prompt": "a b", "completion": "c d e"}, {"prompt": "f", "completion": "g"}]
    right = []
    for record in records:
        tokens = encode(record["prompt"])
        for token in [*encode(record["completion"]), END]:
            right.append(-scores(tokens)[token])
            tokens.append(token)
    assert ex.train(text_folder(tmp_path), records).losses == pytest.approx([np.mean(right)], 1e-4)


@pytest.mark.parametrize("layout", ["cache", "no cache", "onnx folder", "two decoders"])
def test_a_folder_learns_an_answer_with_adapters(layout, tmp_path):
    folder, answer = text_folder(tmp_path / "base", layout), "r q p"
    turns = [{"role": "user", "content": "a b"}, {"role": "assistant", "content": answer}]
    assert ex.generate(folder, turns[:1], max_tokens=5).strip() != answer
    result = ex.train(folder, [{"messages": turns}], lora=4, lr=0.05, epochs=60)
    for merge in False, True:
        result.save(tmp_path / str(merge), merge=merge)
        assert ex.generate(tmp_path / str(merge), turns[:1], max_tokens=5).strip() == answer


def test_a_decoder_file_without_the_adapted_layers_is_merged_as_it_is(tmp_path):
    folder = text_folder(tmp_path / "base", "two decoders")
    later = ix.load(folder / "decoder_with_past_model.onnx")
    later.graph.initializers["q"].name = "another"
    ix.save(later, folder / "decoder_with_past_model.onnx")
    result = ex.train(folder, [{"prompt": "a", "completion": "b"}], lora=1, lora_targets="q")
    result.save(tmp_path / "new", merge=True)
    for name, is_same in ("decoder_model.onnx", False), ("decoder_with_past_model.onnx", True):
        old, new = (onnx.load(each / name).graph for each in (folder, tmp_path / "new"))
        assert len(new.node) == len(old.node)
        assert (new.initializer == old.initializer) == is_same


def test_texts_of_like_length_share_a_batch(tmp_path, monkeypatch):
    masks, run = [], ex.Session.run

    def spy(session, feeds, *others):
        masks.extend([feeds["attention_mask"]] if "target" in feeds else [])
        return run(session, feeds, *others)

    monkeypatch.setattr(ex.Session, "run", spy)
    records = [{"text": "a " * n} for n in (1, 30, 10) * 4]
    ex.train(text_folder(tmp_path), records, batch_size=4)
    assert sorted(mask.sum() for mask in masks if mask.all()) == [8, 44, 124]


def test_ctc_reads_only_the_real_frames():
    x = ix.input("x", "float32", ["batch", "time", 4])
    model = ix.build({"logits": x @ ix.parameter(WEIGHTS[0], "w")})
    short = {"x": X[None, :5], "target": np.array([[1, 2]])}
    padded = short | {"x": X[None, :9], "frames": np.array([5])}
    losses = [ex.train(model, [batch], "ctc").losses for batch in (short, padded)]
    assert losses[1] == pytest.approx(losses[0])


@pytest.mark.parametrize(
    ("data", "settings", "message"),
    [
        (DATA, {"patience": 2}, "need `validation`"),
        (DATA, {"validation": 1}, "between 0 and 1"),
        (DATA, {"schedule": "cosin"}, "cosine"),
        (DATA, {"clip": 0.0}, "clip must be"),
        (DATA, {"lora_targets": "w0"}, "need their rank"),
        (DATA, {"head": True}, "no labels"),
        (BATCHES, {"validation": 0.5}, "cannot be split"),
        ([], {}, "no samples"),
        ([X], {}, "dict or a tuple"),
        ([{"text": "a"}], {}, "tokenizer"),
        ([{"text": "a"}, {"txt": "b"}], {}, "Sample 1 is none of"),
        ([{"text": "a", "label": "b"}], {}, "does not name its classes"),
    ],
)
def test_mistakes(data, settings, message):
    with pytest.raises(ix.InputError, match=message):
        ex.train(network(), data, "cross_entropy", **settings)


def test_a_weight_in_column_order_is_trained():
    model = network(1)
    right = ex.train(model, DATA, "cross_entropy", lr=0.1, epochs=3).losses
    model.graph.initializers["w0"].const_value = ir.tensor(np.asfortranarray(WEIGHTS[0]), name="w0")
    found = ex.train(model, DATA, "cross_entropy", lr=0.1, epochs=3).losses
    np.testing.assert_allclose(found, right, rtol=1e-6)


def test_a_loader_whose_data_set_has_no_length():
    class Loader:
        def __len__(self):
            raise TypeError

        def __iter__(self):
            return iter(BATCHES)

    assert len(ex.train(network(), Loader(), "cross_entropy", epochs=2).losses) == 12


def test_the_validation_loss_is_a_mean_over_elements():
    model = ix.build({"y": ix.input("x", "float32", ["n", "t", 4]) @ ix.parameter(WEIGHTS[0])})
    losses = [
        ex.train(model, [(X[None], X[None])], "mse", validation=[(x, x) for x in xs]).validation
        for xs in ([X[None]], [X[None, :2], X[None, 2:]])
    ]
    assert losses[1][0] == pytest.approx(losses[0][0])


def test_a_float16_model_learns_with_adapters_and_a_head_and_else_says_why_not():
    x = ix.input("x", "float16", ["n", 4])
    model = ix.build({"y": x @ ix.parameter(WEIGHTS[0].astype("e"), "w")})
    data = {"x": X.astype("e") / 100, "target": CLASSES}
    losses = ex.train(model, data, "cross_entropy", lora=2, head=4, lr=0.01, epochs=3).losses
    assert losses[-1] < losses[0]
    with pytest.raises(ix.ExecutionError, match="float16"):
        ex.train(model, data, "cross_entropy", epochs=3)


def test_a_new_head_forgets_the_old_classes():
    model = ix.with_head(ix.with_head(network(), 3), 3)
    model.metadata_props["onnxloom.labels"] = json.dumps({"version": 1, "labels": list("abc")})
    assert "onnxloom.labels" not in ix.with_head(model, 2).metadata_props


def test_a_pooling_that_would_do_nothing_is_refused():
    with pytest.raises(ix.InputError, match="--head"):
        ex.train(network(), DATA, "cross_entropy", pooling="first")
    image = ix.build({"y": ix.input("x", "float32", ["n", 3, 4, 4]).relu()})
    with pytest.raises(ix.InputError, match="by its mean"):
        ix.with_head(image, 2, pooling="none")


AWKWARD = """<ir_version: 8, opset_import: ["": 17]> g (float[n, 4] x) => (float y)
<float[4] w = {0.1, 0.2, 0.3, 0.4}, int64 k = {3}, int64 one = {1}, bool go = {1}, float z = {0}> {
    a = Mul(x, w)  positive = Greater(a, z)  l = Log(a)  m = Mul(a, l)  s = Sin(m)
    b = Where(positive, s, z)  total = ReduceSum<keepdims=0>(x)  c = Greater(total, z)
    d = If(c) <then_branch = t () => (float[n, 4] p) {p = Mul(b, w)},
               else_branch = e () => (float[n, 4] q) {q = Mul(b, a)}>
    last, each = Loop(k, go, d) <body = f (int64 i, bool on, float[n, 4] h)
        => (bool on2, float[n, 4] h2, float[n, 4] o) {
        on2 = Identity(on)  u = Mul(h, w)  h2 = Add(u, b)  o = Cos(h2)}>
    parts = SplitToSequence(each)  part = SequenceAt(parts, one)
    r = Add(part, last)  y = ReduceSum<keepdims=0>(r)
}"""


@pytest.mark.parametrize("root", [0, 1])
def test_recomputation_cuts_anywhere_among_masks_bodies_and_sequences(root, monkeypatch):
    monkeypatch.setattr("interchange.autodiff.recomputation.isqrt", lambda _: root)
    model = onnx.parser.parse_model(AWKWARD)
    steps = [ix.training_step(model, optimizer="sgd", lr=1, recompute=r) for r in (False, True)]
    for x in X, -X:
        right, found = (
            ex.Session(step).run({"x": x} | ix.initial_state(step, model))["w_next"]
            for step in steps
        )
        np.testing.assert_allclose(found, right, rtol=1e-5, equal_nan=False)


@pytest.mark.parametrize("other", [1, -np.inf])
def test_a_last_step_that_overflows_is_refused_after_resuming_too(other, tmp_path):
    w = ix.parameter(np.float32([1, other]), "w")
    model = ix.build({"y": ix.input("x", "float32", ["n"]) * w[0]})
    data, settings = {"x": [1e10], "target": [0]}, {"optimizer": "sgd", "lr": 1e30}
    for _ in range(2):
        with pytest.raises(ix.ExecutionError, match="last step left NaN or infinity in 'w'"):
            ex.train(model, data, "mse", checkpoint=tmp_path / "run.npz", **settings)


def test_class_names_of_a_later_format_are_refused():
    model = network()
    model.metadata_props["onnxloom.labels"] = json.dumps({"version": 2, "labels": list("abcd")})
    with pytest.raises(ix.ModelError, match="has version 2"):
        ex.train(model, [{"text": "a", "label": "b"}])


@pytest.mark.peers
@pytest.mark.parametrize("loss", ["ctc", "next_token"])
def test_sequence_losses_equal_pytorchs(loss):
    import torch

    x, target = X.reshape(4, 6, 4), CLASSES.reshape(4, 6) % 3 + 1
    target = np.where(np.arange(6) < [[3], [2], [3], [2]], target, -100)
    w, classes, right = torch.tensor(WEIGHTS[0], requires_grad=True), torch.tensor(target), []
    optimizer = torch.optim.AdamW([w], 0.05)
    for _ in range(5):
        optimizer.zero_grad()
        y = (torch.tensor(x) @ w).log_softmax(-1)
        if loss == "ctc":
            lengths = torch.full((4,), 6), (classes > 0).sum(1)
            cost = torch.nn.functional.ctc_loss(y.transpose(0, 1), classes.clamp(0), *lengths)
        else:
            cost = torch.nn.functional.nll_loss(y[:, :-1].transpose(1, 2), classes[:, 1:])
        cost.backward()
        optimizer.step()
        right.append(cost.item())
    frames = ix.input("x", "float32", ["batch", "time", 4])
    model = ix.build({"logits": frames @ ix.parameter(WEIGHTS[0], "w")})
    result = ex.train(model, [{"x": x, "target": target}] * 5, loss, lr=0.05)
    np.testing.assert_allclose(result.losses, right, rtol=1e-4)
