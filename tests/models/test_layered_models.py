import numpy as np
import pytest

import executor as ex
from models import characters, embedder, recogniser
from tests.support.nodes import assert_same
from tests.support.published import model_feeds


def test_the_recogniser_learns_and_comes_back_without_dropout():
    model = recogniser.train(samples=1024, epochs=3)
    assert recogniser.accuracy(model) > 0.8
    feeds = {"audio": recogniser.make_batch(np.random.default_rng(0), 2)["audio"]}
    both, alone = (
        ex.Session(model).run(f)["logits"] for f in (feeds, {"audio": feeds["audio"][:1]})
    )
    assert_same(alone, both[:1], atol=1e-4)


def test_the_character_script_learns_to_spell():
    session = ex.Session(characters.train(steps=150))
    assert ex.generate(session, "the jol", max_tokens=3) == "ly "


@pytest.mark.peers
def test_the_embedder_equals_transformers_with_mean_pooling():
    import torch
    import transformers

    feeds = {k: x for k, x in model_feeds("minilm").items() if k != "token_type_ids"}
    module = transformers.AutoModel.from_pretrained(embedder.REPOSITORY)
    hidden = module(**{k: torch.tensor(x) for k, x in feeds.items()})[0].detach().numpy()
    means = np.stack(
        [h[mask > 0].mean(0) for h, mask in zip(hidden, feeds["attention_mask"], strict=True)]
    )
    found = ex.Session(embedder.embedder(embedder.fetch())).run(feeds)["embedding"]
    assert_same(found, means / np.linalg.norm(means, axis=1, keepdims=True), atol=1e-5)
