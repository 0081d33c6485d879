"""The shortlist, against scoring the whole catalogue."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import walks
from numpy.testing import assert_allclose

from nextclick.components.train import export_model
from nextclick.models import fitting
from nextclick.models.hypergraph import Hypergraph
from nextclick.models.prefixes import Prefixes
from nextclick.models.reranker import Reranked
from nextclick.models.sessions import Sessions
from nextclick.models.settings import ModelSettings
from nextclick.models.shortlist import EMPTY, Shortlist
from nextclick.models.snapshot import Snapshot
from nextclick.models.training import Watcher, validator
from nextclick.serving import contract
from nextclick.serving.export import check_serves
from nextclick.serving.runtime import Runtime

ITEMS = 2500
SNAPSHOT = Snapshot(Sessions.from_lists(walks(12_000, ITEMS)), ITEMS)
QUERIES = walks(40, ITEMS, seed=3)


def test_it_holds_each_item_once_and_finds_the_best_with_their_exact_logits():
    random = np.random.default_rng(0)
    vectors = np.repeat(random.normal(size=(100, 16)), 50, axis=0) + 0.4 * random.normal(size=(5000, 16))
    vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)
    bias, queries = random.normal(0, 0.3, 5000).astype(np.float32), 12 * vectors[::100]
    layer = Shortlist(5000, 16, 512)
    layer.fill(vectors, bias, queries)
    assert layer(queries)[0].shape[1] == 512
    assert sorted(layer.members.numpy()[layer.vectors.numpy()[..., -1] > EMPTY]) == list(range(5000))
    for exact, items, logits in zip(queries @ vectors.T + bias, *map(np.array, layer(queries)), strict=True):
        filled = logits > EMPTY / 2
        assert_allclose(logits[filled], exact[items[filled]], atol=1e-4)
        assert set(np.argsort(-exact)[:20]) <= set(items[filled])


@pytest.mark.parametrize(("width", "at_its_limit"), [(5, False), (64, True)])
def test_it_grows_where_items_cluster_poorly_until_it_holds_the_best(width, at_its_limit):
    vectors = np.random.default_rng(0).normal(size=(5000, width)).astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    queries, layer = 5 * vectors[:200], Shortlist(5000, width, 256)
    layer.fill(vectors, np.zeros(5000, np.float32), queries)
    items, logits = map(np.array, layer(queries))
    assert 256 < items.shape[1] <= 1024
    assert (items.shape[1] == 1024) == at_its_limit
    exact, best = tf.math.top_k(queries @ vectors.T, 20)
    listed = [np.isin(wanted, row[found > EMPTY / 2]) for wanted, row, found in zip(best, items, logits, strict=True)]
    assert ((tf.nn.softmax(exact).numpy() * listed).sum(axis=1).mean() >= 0.997) != at_its_limit


@pytest.fixture(scope="module")
def model():
    settings = ModelSettings(width=16, epochs=2, learning_rate=0.02, shortlist=600, negatives=256)
    model = fitting.fit(settings, SNAPSHOT, Sessions.from_lists(walks(300, ITEMS, seed=1)), Watcher()).model
    assert model.shortlist is not None
    return model


def test_it_is_as_accurate_as_the_whole_catalogue_and_survives_saving(model, tmp_path):
    whole = Reranked(model.settings.model_copy(update={"shortlist": 0}), ITEMS, **model.sizes)
    whole.network.set_weights(model.network.get_weights())
    whole.scorer.set_weights(model.scorer.get_weights())
    whole.count(SNAPSHOT.sessions, SNAPSHOT.neighbours, Hypergraph(SNAPSHOT.incidence))
    unseen = Sessions.from_lists(walks(300, ITEMS, seed=2))
    assert validator(model, unseen)() == pytest.approx(validator(whole, unseen)(), abs=1)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert_allclose(loaded(Prefixes.of(QUERIES)), model(Prefixes.of(QUERIES)), rtol=1e-6)


def test_an_allow_list_beyond_the_shortlist_is_ranked_and_changes_no_other_row(model, tmp_path):
    ids, query = [str(item) for item in range(ITEMS)], Prefixes.of(QUERIES[:1])
    sessions, _ = model.network.read(query)
    masses, near = model.network.masses(sessions).numpy()[0], model.shortlist(model.network.scale * sessions)[0]
    linked = model.neighbours(tf.constant(QUERIES[0]))[1]
    allowed = np.setdiff1d(np.arange(ITEMS), [*near.numpy()[0], *linked.numpy(), *QUERIES[0]])
    export_model(model, SNAPSHOT, ids, None, tmp_path / "export")
    assert check_serves(tmp_path / "export") is None
    free = contract.request([[ids[item] for item in session] for session in QUERIES], k=100)
    narrow = contract.request([[ids[item] for item in QUERIES[0]]], k=100, allow=[ids[item] for item in allowed])
    with Runtime(tmp_path / "export") as runtime:
        alone = runtime.run("recommend", free)
        both = runtime.run("recommend", {name: np.concatenate([narrow[name], free[name]]) for name in free})
    assert both["count"][0] == 100
    assert set(map(int, both["items"][0])) <= set(allowed[np.argsort(-masses[allowed])[:128]])
    assert_allclose(both["scores"][1:], alone["scores"], rtol=1e-3, atol=1e-7)
