"""Each equation of the two papers against a naive NumPy version."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from nextclick.models import cross_view, hypergraph, losses
from nextclick.models.hypergraph import Hypergraph, HypergraphConvolution
from nextclick.models.network import Network
from nextclick.models.prefixes import Prefixes
from nextclick.models.sessions import Sessions
from nextclick.models.set_encoder import SetEncoder
from nextclick.models.settings import ModelSettings
from nextclick.models.transformer import ReversePositions, TransformerEncoder

SESSIONS = [[0, 1, 2, 1], [3], [2, 4], [5, 0, 0, 6, 2]]
ITEMS, WIDTH = 8, 8  # item 7 is in no session
CLOSE = {"rtol": 1e-4, "atol": 1e-5}


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


TABLE = normal(ITEMS, WIDTH)


def softmax(x):
    return np.exp(x - x.max(-1, keepdims=True)) / np.exp(x - x.max(-1, keepdims=True)).sum(-1, keepdims=True)


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def relu(x):
    return np.maximum(x, 0)


def affine(layer, x):
    return x @ layer.kernel.numpy() + layer.bias.numpy()


def scrambled(layer):
    layer.set_weights([0.4 * normal(*w.shape, seed=n) for n, w in enumerate(layer.get_weights())])
    return layer


def encode(layer, sessions=SESSIONS):
    prefixes = Prefixes.of(sessions)
    return layer(tf.gather(TABLE, prefixes.clicks), prefixes).numpy()


def placed(layer, session):
    weights = np.vstack([layer.of_item.kernel.numpy(), layer.of_position.kernel.numpy()])
    joined = np.hstack([TABLE[session], layer.positions.numpy()[: len(session)][::-1]])
    return np.tanh(joined @ weights + layer.of_item.bias.numpy() + layer.of_position.bias.numpy())


@pytest.mark.parametrize(("growth", "factors"), [(16, 1), (0, 2)])
@pytest.mark.parametrize("depth", [1, 3])
def test_bchrec_1_to_4_convolution_and_its_gradient(depth, growth, factors, monkeypatch):
    monkeypatch.setattr(hypergraph, "MAX_PRODUCT_GROWTH", growth)
    h = np.array([[item in session for session in SESSIONS] for item in range(ITEMS)], float)
    step = np.diag(1 / np.maximum(h.sum(1), 1)) @ h @ np.diag(1 / h.sum(0)) @ h.T
    whole = sum(np.linalg.matrix_power(step, layer) for layer in range(depth + 1)) / (depth + 1)
    graph, table, upstream = (
        Hypergraph(Sessions.from_lists(SESSIONS).incidence(ITEMS)),
        tf.Variable(TABLE),
        normal(8, 8, seed=1),
    )
    with tf.GradientTape() as tape:
        convolved = HypergraphConvolution(depth)(table.read_value(), graph=graph)
    assert len(graph.forward) == factors
    assert_allclose(convolved, whole @ TABLE, **CLOSE)
    assert_allclose(tape.gradient(convolved, table, tf.constant(upstream)), whole.T @ upstream, **CLOSE)


def test_an_endless_session_keeps_the_graph_linear():
    graph = Hypergraph(Sessions.from_lists([list(range(20_000))]).incidence(20_000))
    assert sum(len(factor.values) for factor in graph.forward) == 40_000


def test_bchrec_5_and_6_reverse_positions():
    layer = scrambled(ReversePositions(WIDTH, 10))
    assert_allclose(encode(layer), np.vstack([placed(layer, session)[::-1] for session in SESSIONS]), **CLOSE)


@pytest.mark.parametrize(("depth", "positions"), [(1, True), (3, True), (2, False)])
def test_bchrec_7_to_11_transformer(depth, positions):
    encoder = scrambled(TransformerEncoder(WIDTH, 10, 2, depth, positions, True))

    def naive(session):
        x, total = placed(encoder.positions, session) if positions else TABLE[session], 0
        for block in encoder.blocks:
            heads = zip(
                *(np.split(affine(part, x), 2, axis=1) for part in (block.query, block.key, block.value)), strict=True
            )
            x = x + np.hstack([softmax(q @ k.T / np.sqrt(WIDTH / 2)) @ v for q, k, v in heads])
            x = x + affine(block.contract, relu(affine(block.expand, x)))
            total = total + x[-1]
        return total

    assert_allclose(encode(encoder), [naive(session) for session in SESSIONS], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("pointer", [False, True])
def test_bchrec_12_to_14_scores_and_cross_entropy(pointer):
    settings = ModelSettings(name="dsetrec", set_extension=False, width=WIDTH, dropout=0, pointer=pointer, scale=5)
    network, prefixes, targets = Network(settings, ITEMS), Prefixes.of(SESSIONS), np.array([1, 7, 2, 0], np.int32)
    network.table.assign(TABLE)
    network.bias.assign(bias := normal(ITEMS, seed=2))
    network.store_catalogue(None)
    masses = np.exp(5 * unit(np.array([unit(TABLE)[s].mean(0) for s in SESSIONS])) @ unit(TABLE).T + bias)
    np.add.at(masses, (prefixes.row, prefixes.items), pointed := network.read(prefixes)[1].numpy())
    expected = masses / masses.sum(1, keepdims=True)
    assert (pointed > 0).all() == pointer
    assert_allclose(network(prefixes), expected, **CLOSE)
    loss = network.loss_terms(prefixes, targets, tf.range(ITEMS), tf.ones(ITEMS), None)["total"]
    assert_allclose(loss, -np.log(expected[range(4), targets]).mean(), **CLOSE)


def test_the_sampled_softmax_estimates_the_full_one_without_bias():
    clicks, keys, queries = np.arange(40) ** 3, 0.3 * normal(40, 4), normal(3, 4, seed=1)
    sampler, targets, totals, drawn = losses.NegativeSampler(clicks, 25, np.random.default_rng(0)), [0, 20, 39], [], []
    for _ in range(400):
        negatives = sampler.draw()
        assert len(set(negatives)) == 25
        order = list(dict.fromkeys([*negatives, *targets]))
        places, chance = tf.constant([order.index(t) for t in targets]), sampler.chance[negatives].astype(np.float32)
        totals.append(losses.softmax_masses(queries, keys[order], tf.zeros(len(order)), places, chance)[1])
        drawn += list(negatives)
    assert sampler.chance.max() == 1
    assert_allclose(np.bincount(drawn, minlength=40) / 400, sampler.chance, atol=0.08)
    assert_allclose(np.mean(totals, 0), np.exp(queries @ keys.T).sum(1), rtol=0.12)


def test_the_hand_made_softmax_gradient():
    queries, keys = tf.Variable(0.3 * normal(3, 4)), tf.Variable(0.3 * normal(5, 4, seed=1))
    with tf.GradientTape(persistent=True) as tape:
        ours = tf.math.log(losses.sum_of_exponentials(queries + 0, keys + 0))
        plain = tf.reduce_logsumexp(tf.matmul(queries, keys, transpose_b=True), 1)
    for variable in (queries, keys):
        assert_allclose(tape.gradient(ours, variable), tape.gradient(plain, variable), **CLOSE)


def test_bchrec_15_and_16_session_view():
    sets = [set(session) for session in SESSIONS]
    a = np.array([[len(p & q) / len(p | q) * (p is not q) for q in sets] for p in sets]) + np.eye(4)
    step, start = a / a.sum(1, keepdims=True), np.array([TABLE[session].mean(0) for session in SESSIONS])
    assert_allclose(encode(cross_view.SessionView(2)), (start + step @ start + step @ step @ start) / 3, **CLOSE)


def test_bchrec_17_samples_and_contrast():
    logits = normal(3, 500)
    best, hard = (part.numpy() for part in cross_view.HardSamples()(tf.constant(logits)))
    for row, ranked in enumerate(np.argsort(-logits)):
        assert list(best[row]) == list(ranked[:10])
        assert set(hard[row]) <= set(ranked[10:50])
    last, session, positives, negatives = normal(4), normal(4, seed=1), normal(3, 4, seed=2), normal(5, 4, seed=3)
    good, bad = (np.exp(unit(part + session) @ unit(last + session) / 0.2).sum() for part in (positives, negatives))
    found = cross_view.contrast(last[None], session[None], positives[None], negatives[None])
    assert_allclose(found, [-np.log(good / (good + bad))], **CLOSE)


@pytest.mark.parametrize("kind", ["l2", "sign"])
def test_bchrec_18_the_perturbation_follows_the_gradient_and_raises_the_loss(kind):
    queries, targets = normal(4, WIDTH, seed=1), np.array([1, 7, 2, 0], np.int32)
    gradient = (softmax(queries @ TABLE.T) - np.eye(ITEMS)[targets]).T @ queries
    step = cross_view.perturbation(queries, TABLE, tf.zeros(ITEMS), targets, 0.2, kind).numpy()
    assert_allclose(step, 0.2 * (unit(gradient) if kind == "l2" else np.sign(gradient)), **CLOSE)
    clean, attacked = (-np.log(softmax(queries @ keys.T)[range(4), targets]).sum() for keys in (TABLE, TABLE + step))
    assert attacked > clean


def test_bchrec_19_and_20_each_view_is_held_to_the_other_under_its_own_attack():
    layer, prefixes = cross_view.CrossViewLosses(1, 3.0, 0.2, "l2"), Prefixes.of(SESSIONS)
    first, keys, targets = (
        unit(normal(4, WIDTH, seed=1)),
        unit(normal(ITEMS, WIDTH, seed=2)),
        np.array([1, 7, 2, 0], np.int32),
    )
    second, expected = unit(encode(layer.session_view)), 0
    for own, other in ((first, second), (second, first)):
        p = softmax(3 * own @ keys.T)
        q = softmax(3 * other @ (keys + 0.2 * unit((p - np.eye(ITEMS)[targets]).T @ own)).T)
        expected += (p * np.log(p / q)).sum()
    found = layer(
        tf.constant(first), tf.constant(keys), tf.constant(TABLE), tf.zeros(ITEMS), prefixes, tf.constant(targets)
    )
    assert_allclose(found["divergence"], expected, **CLOSE)


def test_bchrec_21_the_terms_add_up_and_gradients_reach_both_views():
    network = Network(ModelSettings(name="bchrec-paper", width=WIDTH), ITEMS)
    graph, seen = Hypergraph(Sessions.from_lists(SESSIONS).incidence(ITEMS)), {}

    def spy(layer, name):
        call = layer.call
        layer.call = lambda *args, **kwargs: seen.setdefault(name, call(*args))

    spy(network.encoder, "hypergraph view")
    spy(network.views.session_view, "session view")
    with tf.GradientTape(persistent=True) as tape:
        terms = network.loss_terms(
            Prefixes.of(SESSIONS), tf.constant([1, 7, 2, 0]), tf.range(ITEMS), tf.ones(ITEMS), graph
        )
    norm = sum((weight.numpy() ** 2).sum() for weight in network.trainable_weights)
    expected = terms["recommendation"] + 0.01 * terms["contrast"] + 0.005 * terms["divergence"] + 1e-5 * norm
    assert_allclose(terms["total"], expected, **CLOSE)
    for term, view in itertools.product(["contrast", "divergence"], ["hypergraph view", "session view"]):
        assert np.abs(tape.gradient(terms[term], seen[view])).sum() > 0, (term, view)


@pytest.mark.parametrize("second", ["mean", "sum", "max", "min"])
@pytest.mark.parametrize("first", ["mean", "sum", "max", "min", "attention"])
def test_dsetrec_5_6_and_12_for_each_pair_of_pools_and_in_any_order(first, second):
    encoder = scrambled(SetEncoder(WIDTH, 10, first, second, False, True))

    def naive(x):
        x = x + relu(affine(encoder.element, x))
        if first == "attention":
            u = softmax(affine(encoder.pool.logit, np.tanh(affine(encoder.pool.hidden, x)))[:, 0]) @ x
        else:
            u = getattr(np, first)(x, axis=0)
        h = u + relu(affine(encoder.whole, u))
        return affine(encoder.output_map, getattr(np, second)([h] * len(x), axis=0))

    expected = [naive(TABLE[session]) for session in SESSIONS]
    assert_allclose(encode(encoder), expected, rtol=1e-3, atol=1e-4)
    assert_allclose(encode(encoder, [session[::-1] for session in SESSIONS]), expected, rtol=1e-3, atol=1e-4)


def test_dsetrec_with_positions_does_see_the_order():
    forward, backward = encode(scrambled(SetEncoder(WIDTH, 10, "mean", "sum", True, True)), [[0, 1, 2], [2, 1, 0]])
    assert np.abs(forward - backward).max() > 0.01


def test_dsetrec_9_to_11_every_prefix_in_one_pass():
    encoder, session = scrambled(SetEncoder(WIDTH, 10, "max", "sum", False, True)), SESSIONS[-1]
    prefixes = Prefixes.before(tf.constant(session), tf.range(1, 6), tf.range(1, 6))
    assert len(prefixes.clicks) == len(session)
    together = encoder(tf.gather(TABLE, prefixes.clicks), prefixes)
    assert_allclose(together, encode(encoder, [session[:end] for end in range(1, 6)]), **CLOSE)


def test_dsetrec_13_top1():
    scores, targets = normal(4, 4), np.array([3, 5, 3, 1])
    terms = 1 / (1 + np.exp(np.diag(scores)[:, None] - scores)) + 1 / (1 + np.exp(-(scores**2)))
    assert_allclose(
        losses.top1(scores, targets), np.mean([terms[i][targets != targets[i]].mean() for i in range(4)]), **CLOSE
    )
