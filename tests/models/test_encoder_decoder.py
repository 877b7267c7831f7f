import numpy as np
import onnx
import pytest
from scipy import special

import executor as ex
import interchange as ix
from models import encoder_decoder as example
from tests.support.nodes import assert_same

MODULE = example.Reverser()
WEIGHTS = MODULE.state_dict()


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("example") / "model.onnx"
    ix.save(ix.build(example.encoder_decoder(MODULE)), path)
    onnx.checker.check_model(path, full_check=True)
    return path


@pytest.fixture(scope="module")
def feeds():
    batch = example.make_batch(np.random.default_rng(0), 4, time=7)
    return batch | {"target": batch["target"][:, :5], "target_lengths": np.int32([5, 1, 3, 2])}


def one_sentence(source, target, w, m):
    """The logits of an unpadded pair, with NumPy or PyTorch as `m`."""
    w = {key.removeprefix("encoder.").removesuffix(".weight"): x for key, x in w.items()}
    state, memory = 0 * w["score"][0], []
    for token in source:
        given = (w["weight_ih_l0"] @ w["embedding"][token]).reshape(3, -1)
        kept = (w["weight_hh_l0"] @ state).reshape(3, -1)
        reset, update = 1 / (1 + m.exp(-given[:2] - kept[:2]))
        state = (1 - update) * m.tanh(given[2] + reset * kept[2]) + update * state
        memory.append(state)
    memory, logits = m.stack(memory), []
    for token in [example.START, *target[:-1]]:
        weights = m.exp(m.tanh(memory @ w["key"].T + w["query"] @ state) @ w["score"][0])
        context = weights @ memory / weights.sum()
        state = m.tanh(w["cell"] @ m.concatenate([w["embedding"][token], context, state]))
        logits.append(w["head"] @ m.concatenate([state, context]))
    return m.stack(logits)


def sentences(feeds):
    for source, source_length, target, target_length in zip(*feeds.values(), strict=True):
        yield source[:source_length].tolist(), target[:target_length].tolist()


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_a_padded_batch_matches_numpy_on_each_sentence(path, feeds, backend):
    results, surprises = ex.Session(path, backend).run(feeds), []
    for row, (source, target) in enumerate(sentences(feeds)):
        logits = one_sentence(source, target, WEIGHTS, np)
        assert_same(results["logits"][row, : len(target)], logits)
        assert not results["attention"][row, :, len(source) :].any()
        surprises += [*-special.log_softmax(logits, 1)[range(len(target)), target]]
    assert_same(results["loss"], np.mean(surprises))


def test_it_learns_to_reverse():
    model, losses = example.train(steps=200)
    fresh = ex.Session(model).run(example.make_batch(np.random.default_rng(7), 200))["loss"]
    guessing = np.log(example.TOKENS - 1)
    assert losses[0] > guessing > 4 * fresh


@pytest.mark.peers
@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_gradients_match_pytorch(path, feeds, backend):
    import torch

    w = {name: torch.tensor(array, requires_grad=True) for name, array in WEIGHTS.items()}
    pairs = list(sentences(feeds))
    logits = torch.cat([one_sentence(*pair, w, torch) for pair in pairs])
    targets = torch.tensor([token for _, target in pairs for token in target])
    torch.nn.functional.cross_entropy(logits, targets).backward()
    results = ex.Session(ix.grad(path, of="loss"), backend).run(feeds)
    for name, weight in w.items():
        assert_same(results[f"{name}_grad"], weight.grad.numpy(), atol=1e-7)
