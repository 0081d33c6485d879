"""What every model must do."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import walks
from numpy.testing import assert_allclose

from nextclick.components.train import export_model
from nextclick.models import fitting
from nextclick.models.parts import Part
from nextclick.models.prefixes import Prefixes
from nextclick.models.sessions import Sessions
from nextclick.models.settings import MODELS, ModelSettings
from nextclick.models.snapshot import Snapshot
from nextclick.models.training import Watcher, validator
from nextclick.serving import contract
from nextclick.serving.export import check_serves
from nextclick.serving.runtime import Runtime

ITEMS = 150
SNAPSHOT = Snapshot(Sessions.from_lists(walks(1200, ITEMS)), ITEMS)
UNSEEN = Sessions.from_lists(walks(150, ITEMS, seed=1))
QUERIES = [[3], [10, 11, 12], [7, 7, 40, 7], list(range(20)), [149, 0]]
VARIANTS = {name: {"name": name} for name in MODELS} | {
    "bchrec with pointer and re-ranker": {"name": "bchrec", "pointer": True, "rerank": True, "transformer_depth": 2},
    "dsetrec with pointer and re-ranker": {"name": "dsetrec", "pointer": True, "rerank": True, "every_prefix": False},
}


@pytest.fixture(scope="module", params=VARIANTS)
def model(request):
    settings = ModelSettings(**VARIANTS[request.param], width=16, epochs=2, learning_rate=0.02)
    return fitting.fit(settings, SNAPSHOT, UNSEEN, Watcher()).model


def test_it_learns(model):
    chance = 100 * 10 / ITEMS
    floor = {"popularity": chance / 2, "recent": 1.5 * chance}.get(model.settings.name, 6 * chance)
    assert validator(model, Sessions.from_lists(walks(300, ITEMS, seed=2)))()["P@10"] > floor


def test_no_result_depends_on_the_rest_of_the_batch(model):
    together = model(Prefixes.of(QUERIES)).numpy()
    assert together.shape == (len(QUERIES), ITEMS)
    assert np.isfinite(together).all()
    assert together.min() >= 0
    assert_allclose([model(Prefixes.of([query]))[0] for query in QUERIES], together, rtol=1e-3, atol=1e-6)
    assert_allclose(model(Prefixes.of(QUERIES[::-1]))[::-1], together, rtol=1e-3, atol=1e-6)


def test_a_filter_applies_before_the_cut(model):
    scores, items = model.top_k(
        Prefixes.of(QUERIES), 5, lambda scores: tf.where(tf.range(ITEMS) % 50 == 1, scores, -1.0)
    )
    assert (np.sort(items[:, :3]) == [1, 51, 101]).all()
    assert np.min(scores[:, :3]) >= 0 > np.max(scores[:, 3:])


def test_it_and_its_layers_survive_keras_save_and_load(model, tmp_path):
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert_allclose(loaded(Prefixes.of(QUERIES)), model(Prefixes.of(QUERIES)), rtol=1e-6)
    for layer in model._flatten_layers():
        if isinstance(layer, Part):
            copy = keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(layer))
            assert [w.shape for w in copy.weights] == [w.shape for w in layer.weights]


def test_its_export_gives_the_same_answers_in_the_cpp_runtime(model, tmp_path):
    ids = [f"item {number}" for number in range(ITEMS)]
    export_model(model, SNAPSHOT, ids, None, tmp_path / "export")
    assert check_serves(tmp_path / "export") is None
    with Runtime(tmp_path / "export", inline=True) as runtime:
        found = runtime.run("serving_default", contract.request([[ids[item] for item in query] for query in QUERIES]))
    scores, items = model.top_k(Prefixes.of(QUERIES), 20)
    assert_allclose(found["scores"], scores, rtol=1e-3, atol=1e-7)
    assert [row[0].decode() for row in found["items"]] == [ids[item] for item in items[:, 0]]
