"""The item-to-item tables, the re-ranker's reading of them, the baselines and the metrics, against naive versions."""

from collections import defaultdict

import numpy as np
import pytest
import tensorflow as tf
from helpers import walks
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from nextclick.models import metrics, neighbours
from nextclick.models.baselines import BASELINES
from nextclick.models.facts import FACTS
from nextclick.models.gru import recommenders
from nextclick.models.hypergraph import Hypergraph
from nextclick.models.neighbours import FADING, PRIOR, TABLES, WINDOW, all_neighbour_rows
from nextclick.models.prefixes import Prefixes
from nextclick.models.recommender import BANNED, best
from nextclick.models.reranker import Reranked
from nextclick.models.sessions import Sessions
from nextclick.models.settings import ModelSettings
from nextclick.models.snapshot import Snapshot


def cells(rows):
    owners = np.repeat(np.arange(len(rows.lengths)), rows.lengths)
    return {
        (a, b): dict(zip(TABLES, v, strict=True))
        for a, b, v in zip(owners, rows.columns, rows.values.astype(float), strict=True)
    }


@settings(max_examples=40)
@given(st.lists(st.lists(st.integers(0, 7), min_size=1, max_size=30), min_size=1, max_size=8))
def test_the_tables(sessions):
    sums, clicks, faded = defaultdict(lambda: np.zeros(5)), np.full(8, PRIOR), np.full(8, PRIOR / FADING)
    for number, session in enumerate(sessions):
        fade, share = np.exp(-FADING * (1 - (number + 1) / len(sessions))), len(session) ** -0.5
        for i, a in enumerate(session):
            clicks[a] += 1
            faded[a] += fade
            for j, b in enumerate(session):
                if a != b and abs(j - i) <= WINDOW:
                    sums[a, b] += [j == i + 1, (j > i) / abs(j - i), (j < i) / abs(j - i), share, share * fade]
    found = cells(all_neighbour_rows(Sessions.from_lists(sessions), 8))
    assert found.keys() == sums.keys()
    for (a, b), total in sums.items():
        expected = [
            *total[:4] / clicks[a],
            total[4] / faded[a],
            total[3] / np.sqrt(clicks[a] * clicks[b]),
            np.log1p(total[3]) / 30,
        ]
        assert_allclose(list(found[a, b].values()), expected, rtol=2e-3, atol=1e-6)


def test_only_the_strongest_neighbours_and_the_newest_clicks_are_kept(monkeypatch):
    monkeypatch.setattr(neighbours, "NEIGHBOURS", 2)
    monkeypatch.setattr(neighbours, "MAX_ANCHORS", 9)
    sessions = [[0, 4]] * 50 + [[0, 1]] * 4 + [[0, 2]] * 4 + [[0, 3]]
    assert [b for a, b in cells(all_neighbour_rows(Sessions.from_lists(sessions), 5)) if a == 0] == [1, 2]


def test_the_rerankers_features():
    snapshot, session = Snapshot(Sessions.from_lists(walks(900, 200)), 200), [5, 9, 5, 6]
    model = Reranked(ModelSettings(width=8), 200, len(snapshot.neighbours.columns))
    model.network.store_catalogue(None)
    model.count(snapshot.sessions, snapshot.neighbours, Hypergraph(snapshot.incidence))
    found, links = model.candidates(Prefixes.of([[100], session])), cells(snapshot.neighbours)
    items, features = found.items[1].numpy(), found.of_pair[1].numpy()
    assert {5, 6, 7, 9} <= set(items)
    assert_allclose(np.exp(3 * features[:, 0]), model.network(Prefixes.of([session]))[0].numpy()[items], rtol=1e-3)
    assert_allclose(np.expm1(features[:, 3 + FACTS + 4]), [session.count(item) for item in items], atol=1e-5)
    retraced = model.candidates(Prefixes.of([[7, 5, 9, 8, 5]] * 2))
    for column, item in ((8, 9), (9, 7)):  # 9 followed the last item before, and 7 led to it
        assert list(retraced.items[1][retraced.of_pair[1, :, 3 + FACTS + column] > 0]) == [item]
    first = 3 + FACTS + 10
    for number, weights in enumerate([[0, 0, 0, 1], [0.7**3, 0.7**2, 0.7, 1], [0.25] * 4, [0, 0, 1, 0]]):
        for column, table in enumerate(TABLES):
            sums = [
                sum(w * links.get((a, b), {table: 0})[table] for a, w in zip(session, weights, strict=True))
                for b in items
            ]
            expected = np.log1p(300 * np.array(sums)) / 2
            assert_allclose(features[:, first + number * (len(TABLES) + 1) + column], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "session", "expected"),
    [
        ("popularity", [4], [0, 1]),
        ("recent", [3, 4, 3, 2], [2, 3, 4, 0]),
        ("item-knn", [2], [1]),
        ("sequential-rules", [1], [2, 0]),
        ("vsknn", [5, 3], [3, 4]),
    ],
)
def test_the_baselines(name, session, expected):
    snapshot = Snapshot(Sessions.from_lists([[0, 1, 2]] * 3 + [[0, 1], [0, 5], [0, 5], [0, 3, 4], [3, 4], [4, 3]]), 6)
    model = BASELINES[name].counted(ModelSettings(name=name), snapshot)
    assert sorted(model.top_k(Prefixes.of([session]), len(expected))[1][0].numpy()) == sorted(expected)
    assert name == "vsknn" or list(model.top_k(Prefixes.of([session]), len(expected))[1][0]) == expected


def test_bchrec_22_and_23_and_ties_count_against_the_model():
    scores = np.array([[0.9, 0.5, 0.1], [0.5, 0.5, 0.5], [0.9, 0.5, 0.1]])
    ranks = metrics.ranks(scores, np.array([[0, 1, 0], [1, 0, 0], [0, 0, 0]], bool))
    assert list(ranks) == [2, 3, metrics.MISS]
    means = metrics.means(np.array([1, 15, 21, metrics.MISS]))
    assert_allclose(list(means.values()), [25, 50, 25, 25 + 25 / 15, 25, 25 + 25 / 4])


def test_hit_rates_agree_with_tensorflow_recommenders():
    random = np.random.default_rng(0)
    items, targets = random.normal(size=(100, 8)).astype(np.float32), random.integers(100, size=300)
    queries = (0.4 * items[targets] + random.normal(size=(300, 8))).astype(np.float32)
    with recommenders() as tfrs:
        theirs = tfrs.metrics.FactorizedTopK(tfrs.layers.factorized_top_k.BruteForce(k=20).index(items), ks=[10, 20])
        theirs.update_state(queries, items[targets], true_candidate_ids=targets.astype(np.int32))
    ours = metrics.means(metrics.ranks(queries @ items.T, np.arange(100) == targets[:, None]))
    assert 20 < ours["P@10"] < 80
    assert_allclose([ours["P@10"], ours["P@20"]], 100 * np.array(theirs.result()), rtol=1e-5)


def test_intervals_resample_sessions_not_examples():
    hits = np.repeat(np.arange(100) % 2, 50) * 100.0
    low, high = metrics.intervals({"P": hits}, np.repeat(np.arange(100), 50))["P"]
    assert_allclose([low, high], [50 - 1.96 * 5, 50 + 1.96 * 5], atol=1.5)


@pytest.mark.parametrize("k", [1, 21, 128])
@pytest.mark.parametrize("items", [50, 5003])
def test_the_grouped_top_k_is_exact(items, k):
    scores = np.random.default_rng(0).permutation(3 * items).reshape(3, items).astype(np.float32)
    scores[2, 4:] = BANNED
    values, found = (part.numpy() for part in best(tf.constant(scores), k, items))
    assert_allclose(values, -np.sort(-scores)[:, :k])
    assert_allclose(np.take_along_axis(scores, found, 1), values)
