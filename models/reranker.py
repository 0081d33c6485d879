"""The second stage: a small network that re-orders the first stage's best candidates."""

from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from nextclick.models.cross_view import unit
from nextclick.models.hypergraph import Hypergraph, HypergraphConvolution
from nextclick.models.neighbours import PRIOR, TABLES, session_ages
from nextclick.models.network import Network
from nextclick.models.parts import Part, constant, dense, saveable
from nextclick.models.prefixes import Prefixes
from nextclick.models.recommender import BANNED, Filter, Recommender, best, keep_all, summed_at
from nextclick.models.sessions import Rows, Sessions
from nextclick.models.settings import ModelSettings
from nextclick.models.shortlist import Shortlist
from nextclick.models.sparse_rows import SparseRows

CANDIDATES = 128
READINGS, CLICK_FACTS, FACTS = 4, 6, 8
NEIGHBOUR_PULL = 0.02
PAIR_FEATURES = 3 + FACTS + READINGS + CLICK_FACTS + READINGS * (len(TABLES) + 1 + 2)
PREFIX_FEATURES = 9 + FACTS
HIDDEN = (64, 32)
SPREAD = 0.7


def item_facts(sessions: Sessions, num_items: int) -> np.ndarray:
    """[N, FACTS]: popularity overall and at three rates of decay, age, and how readily the item is clicked again."""
    items, ages = sessions.items, session_ages(len(sessions))[sessions.owner]
    clicks = np.bincount(items, minlength=num_items)
    popularity = [np.log1p(np.bincount(items, np.exp(-rate * ages), num_items)) / 2 for rate in (0, 4, 15, 60)]
    oldest = np.zeros(num_items)
    np.maximum.at(oldest, items, ages)
    followers = sessions.targets()
    at_once = np.bincount(items[followers], items[followers] == items[followers - 1], num_items)
    visits = sessions.incidence(num_items).sum(axis=0)
    exits = np.bincount(items[(sessions.starts + sessions.lengths - 1)[sessions.lengths > 0]], minlength=num_items)
    rates = [(at_once + 0.3) / (clicks + PRIOR), (visits + 1) / (clicks + 1.5), (exits + 0.5) / (clicks + PRIOR)]
    return np.stack([*popularity, np.sqrt(oldest), *(2 * rate for rate in rates)], axis=1)


def _readings(prefixes: Prefixes) -> tf.Tensor:
    """[T, READINGS]: each click's weight in the last click, the prefix by recency, its mean, and the click before."""
    position, lengths = tf.cast(prefixes.position, tf.float32), tf.cast(prefixes.lengths, tf.float32)
    is_last, is_second = (tf.cast(prefixes.position == place, tf.float32) for place in (0, 1))
    return tf.stack([is_last, 0.7**position, 1 / tf.gather(lengths, prefixes.row), is_second], axis=1)


def _is_last_item(prefixes: Prefixes) -> tf.Tensor:
    return tf.cast(prefixes.items == tf.gather(tf.gather(prefixes.items, prefixes.newest), prefixes.row), tf.float32)


def _click_facts(prefixes: Prefixes) -> tf.Tensor:
    """[T, CLICK_FACTS]. Visitors retrace their steps, so it matters what came next to the last item before."""
    position, same = tf.cast(prefixes.position, tf.float32), _is_last_item(prefixes)
    is_first = tf.cast(prefixes.position == tf.gather(prefixes.lengths, prefixes.row) - 1, tf.float32)
    followed_it = tf.pad(same[1:], [[0, 1]]) * (1 - is_first)
    led_to_it = tf.pad(same[:-1], [[1, 0]]) * tf.minimum(position - 1, 1) * tf.minimum(position, 1)
    is_third = tf.cast(prefixes.position == 2, tf.float32)
    return tf.stack([tf.ones_like(same), is_first, is_third, 0.92**position, followed_it, led_to_it], axis=1)


class Masses(NamedTuple):
    """The first stage's softmax before its division."""

    sessions: tf.Tensor  # [B, d] the session vectors
    items: tf.Tensor | None  # [B, M] each session's shortlist, if there is one
    listed: tf.Tensor  # [B, M], or [B, N] without a shortlist
    pointed: tf.Tensor  # [T]
    total: tf.Tensor  # [B]


class Links(NamedTuple):
    """The filled cells of the tables' rows for a batch's tokens."""

    token: tf.Tensor
    row: tf.Tensor
    item: tf.Tensor
    values: tf.Tensor


class Candidates(NamedTuple):
    items: tf.Tensor  # [B, K]
    allowed: tf.Tensor  # [B, K]
    of_pair: tf.Tensor  # [B, K, PAIR_FEATURES]; the first is the first stage's log-probability, divided by 3
    of_prefix: tf.Tensor  # [B, PREFIX_FEATURES]


@saveable
class CandidateScorer(Part):
    """A candidate's logit: the first stage's log-probability, plus a correction that starts at zero."""

    def __init__(self, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.of_pair = self.add_weight((PAIR_FEATURES, HIDDEN[0]), "glorot_uniform", name="of_pair")
        self.of_prefix = dense(PREFIX_FEATURES, HIDDEN[0], "glorot_uniform")
        self.hidden = dense(*HIDDEN, "glorot_uniform", "relu")
        self.means = constant(self, "means", (PAIR_FEATURES,))
        self.scales = constant(self, "scales", (PAIR_FEATURES,))
        self.correction = self.table("correction", HIDDEN[1], 1)

    def standardise(self, sample: np.ndarray) -> None:
        """Measures the features once, before the first training, which they then enter at about the same size."""
        if not self.scales.numpy().any():
            rows = sample.reshape(-1, PAIR_FEATURES).astype(np.float32)
            self.means.assign(rows.mean(axis=0))
            self.scales.assign(SPREAD / (rows.std(axis=0) + 0.1))

    def call(self, of_pair: tf.Tensor, of_prefix: tf.Tensor) -> tf.Tensor:
        rows, count = tf.shape(of_pair)[0], tf.shape(of_pair)[1]
        weights = self.of_pair * self.scales[:, None]  # cheaper than scaling every candidate
        shift = self.of_prefix(of_prefix) - self.means[None] @ weights
        first = tf.reshape(tf.reshape(of_pair, [-1, PAIR_FEATURES]) @ weights, [rows, count, HIDDEN[0]])
        first = tf.reshape(tf.nn.relu(first + shift[:, None]), [-1, HIDDEN[0]])
        return 3 * of_pair[..., 0] + tf.reshape(self.hidden(first) @ self.correction, [rows, count])


@saveable
class Reranked(Recommender):
    """A `Network`, re-ranked. No candidate's logit depends on the other candidates, so a filter reorders nothing."""

    def __init__(self, settings: ModelSettings | dict[str, Any], num_items: int, cells: int) -> None:
        super().__init__(settings, num_items, cells=cells)
        self.network = Network(self.settings, num_items)
        self.neighbours = SparseRows(num_items, cells, len(TABLES))
        self.facts = constant(self, "facts", (num_items, FACTS))
        self.smoothed = constant(self, "smoothed", (num_items, self.settings.width))
        self.scorer = CandidateScorer()
        size = self.settings.shortlist
        self.shortlist = Shortlist(num_items, self.settings.width, size) if 0 < 4 * size < num_items else None

    def count(self, sessions: Sessions, neighbours: Rows, graph: Hypergraph) -> None:
        """Stores all that is counted, not learned. It reads the network's item vectors, so train those first."""
        self.neighbours.fill(neighbours)
        self.facts.assign(item_facts(sessions, self.num_items))
        vectors = self.network.catalogue.numpy()
        if self.shortlist:
            self.shortlist.fill(vectors, self.network.bias.numpy())
        centred = tf.constant(vectors - vectors.mean(axis=0))
        self.smoothed.assign(unit(HypergraphConvolution(2)(centred, graph=graph) - centred / 3))

    def _masses(self, prefixes: Prefixes) -> Masses:
        sessions, pointed = self.network.read(prefixes)
        if self.shortlist:
            items, logits = self.shortlist(self.network.scale * sessions)
            listed = tf.exp(logits)
        else:
            items, listed = None, self.network.masses(sessions)
        return Masses(sessions, items, listed, pointed, tf.reduce_sum(listed, axis=1) + prefixes.sum(pointed))

    def _choose(
        self, prefixes: Prefixes, masses: Masses, readings: tf.Tensor, links: Links, keep: Filter
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The best items by first-stage mass plus a pull from the tables, in item order, and which are allowed."""
        pull = NEIGHBOUR_PULL * tf.gather(masses.total, prefixes.row) * (0.2 * readings[:, 1] + readings[:, 2])
        pulled = tf.gather(pull, links.token) * links.values[:, TABLES.index("cosine")]
        count, parts = min(CANDIDATES, self.num_items), [(prefixes.row, prefixes.items, masses.pointed)]
        parts.append((links.row, links.item, pulled))

        def summed(*more: tuple[tf.Tensor, ...]) -> tf.Tensor:
            rows, items, amounts = (tf.concat(column, axis=0) for column in zip(*parts, *more, strict=True))
            return summed_at(rows, items, amounts, prefixes.size, self.num_items)

        def choose(merits: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            return best(keep(merits), count, self.num_items, ordered=False)

        if masses.items is None:
            merits, chosen = choose(masses.listed + summed())
        else:
            rows = tf.broadcast_to(tf.range(prefixes.size)[:, None], tf.shape(masses.items))
            near = choose(summed(tuple(tf.reshape(part, [-1]) for part in (rows, masses.items, masses.listed))))
            # An item of no merit was never scored: the filter left too few on the shortlist, so that row scores all.
            is_short = tf.reduce_any(near[0] == 0, axis=1, keepdims=True)

            def with_all() -> tuple[tf.Tensor, ...]:
                whole = choose(self.network.masses(masses.sessions) + summed())
                return tuple(tf.where(is_short, a, b) for a, b in zip(whole, near, strict=True))

            # Training has no filter, and must have no branch: on one core its executor would wait for itself.
            merits, chosen = near if keep is keep_all else tf.cond(tf.reduce_any(is_short), with_all, lambda: near)
        chosen, order = tf.math.top_k(-chosen, count)
        return -chosen, tf.gather(merits, order, batch_dims=1) > BANNED

    def candidates(self, prefixes: Prefixes, keep: Filter = keep_all) -> Candidates:
        """Picks the candidates and computes their features. Training and serving both call this."""
        size, count, items = prefixes.size, min(CANDIDATES, self.num_items), prefixes.items
        masses, readings = self._masses(prefixes), _readings(prefixes)
        token, neighbour, cell = self.neighbours(items)
        links = Links(token, tf.gather(prefixes.row, token), neighbour, self.neighbours.values(cell))
        of_prefix = self._prefix_features(prefixes, masses)
        chosen, allowed = self._choose(prefixes, masses, readings, links, keep)
        keys, flat = tf.reshape(chosen + self.num_items * tf.range(size)[:, None], [-1]), tf.reshape(chosen, [-1])

        def slots(rows: tf.Tensor, wanted: tf.Tensor) -> tf.Tensor:
            """Where each (row, item) is among the B * K candidates, or -1, which segment sums skip."""
            wanted = wanted + self.num_items * rows
            found = tf.minimum(tf.searchsorted(keys, wanted), size * count - 1)
            return tf.where(tf.gather(keys, found) == wanted, found, -1)

        def cosines(table: keras.Variable, *more: tf.Tensor) -> tf.Tensor:
            queries = unit(prefixes.sum(readings[:, :, None] * tf.gather(table.value, items)[:, None, :]))
            products = tf.matmul(tf.gather(table.value, chosen), tf.concat([*more, queries], 1), transpose_b=True)
            return tf.reshape(products, [size * count, len(more) + READINGS])

        pointed = masses.pointed / tf.gather(masses.total, prefixes.row)
        own = tf.concat([pointed[:, None], readings, _click_facts(prefixes)], axis=1)
        own = tf.math.unsorted_segment_sum(own, slots(prefixes.row, items), size * count)

        slot = slots(links.row, links.item)
        used = tf.where(slot >= 0)[:, 0]
        linked = tf.pad(300 * tf.gather(links.values, used), [[0, 0], [0, 1]], constant_values=5.0)  # any link at all
        linked = tf.gather(readings, tf.gather(token, used))[:, :, None] * linked[:, None, :]
        linked = tf.reshape(linked, [-1, READINGS * (len(TABLES) + 1)])
        linked = tf.math.unsorted_segment_sum(linked, tf.gather(slot, used), size * count)

        plain = cosines(self.network.catalogue, masses.sessions[:, None])
        listed = self.network.mass_of(plain[:, 0], flat) / tf.repeat(masses.total, count)
        of_pair = [
            tf.math.log(tf.stack([listed + own[:, 0], listed, own[:, 0] + 1e-4], axis=1) + 1e-20) / 3,
            tf.gather(self.facts.value, flat),
            tf.math.log1p(own[:, 1:]),
            tf.math.log1p(linked) / 2,
            2 * plain[:, 1:],
            2 * cosines(self.smoothed),
        ]
        return Candidates(chosen, allowed, tf.reshape(tf.concat(of_pair, 1), [size, count, PAIR_FEATURES]), of_prefix)

    def _prefix_features(self, prefixes: Prefixes, masses: Masses) -> tf.Tensor:
        lengths, items = tf.cast(prefixes.lengths, tf.float32), prefixes.items
        last, is_last_item = tf.gather(items, prefixes.newest), _is_last_item(prefixes)
        features = [
            tf.math.log(lengths),
            prefixes.distinct / lengths,
            prefixes.sum(is_last_item * tf.cast(prefixes.position == 1, tf.float32)),
            tf.math.log(prefixes.sum(is_last_item)),
            prefixes.sum(masses.pointed) / masses.total,
            tf.math.unsorted_segment_max(masses.pointed, prefixes.row, prefixes.size) / masses.total,
            tf.math.log(masses.total) / 3 - 4,
            tf.math.log(tf.reduce_max(masses.listed, axis=1) / masses.total) / 3,
            tf.norm(prefixes.mean(tf.gather(self.network.catalogue.value, items)), axis=1),
        ]
        return tf.concat([tf.stack(features, axis=1), tf.gather(self.facts.value, last)], axis=1)

    def _probabilities(self, prefixes: Prefixes, keep: Filter) -> tuple[tf.Tensor, tf.Tensor]:
        found = self.candidates(prefixes, keep)
        logits = tf.where(found.allowed, self.scorer(found.of_pair, found.of_prefix), -1e9)
        return tf.where(found.allowed, tf.nn.softmax(logits), BANNED), found.items

    def call(self, prefixes: Prefixes) -> tf.Tensor:
        scores, items = self._probabilities(prefixes, keep_all)
        rows = tf.broadcast_to(tf.range(prefixes.size)[:, None], tf.shape(items))
        return tf.scatter_nd(tf.stack([rows, items], axis=-1), scores, [prefixes.size, self.num_items])

    def top_k(self, prefixes: Prefixes, k: int | tf.Tensor, keep: Filter = keep_all) -> tuple[tf.Tensor, tf.Tensor]:
        scores, items = self._probabilities(prefixes, keep)
        scores, order = tf.math.top_k(scores, tf.minimum(k, min(CANDIDATES, self.num_items)))
        return scores, tf.gather(items, order, batch_dims=1)
