"""The second stage: a small network that re-orders the first stage's best candidates."""

from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from nextclick.models.batches import scoring_batch
from nextclick.models.candidate_scorer import PAIR_FEATURES, CandidateScorer
from nextclick.models.cross_view import unit
from nextclick.models.facts import FACTS, READINGS, click_facts, is_last_item, item_facts, reading_weights
from nextclick.models.hypergraph import Hypergraph, HypergraphConvolution
from nextclick.models.neighbours import TABLES
from nextclick.models.network import Network
from nextclick.models.parts import constant, saveable
from nextclick.models.prefixes import Prefixes
from nextclick.models.recommender import BANNED, Filter, Recommender, best, keep_all, summed_at
from nextclick.models.sessions import Rows, Sessions
from nextclick.models.settings import ModelSettings
from nextclick.models.shortlist import GROWTH, Shortlist
from nextclick.models.sparse_rows import SparseRows

CANDIDATES = 128
NEIGHBOUR_PULL = 0.02
SAMPLED_PREFIXES, SAMPLED_FROM = 1024, 50_000  # of the newest examples, to set the shortlist's length by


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
        self.shortlist = Shortlist(num_items, self.settings.width, size) if 0 < GROWTH * size < num_items else None

    @property
    def batch_size(self) -> int:
        return scoring_batch(self.num_items, self.shortlist.floats_read) if self.shortlist else super().batch_size

    def count(self, sessions: Sessions, neighbours: Rows, graph: Hypergraph) -> None:
        """Stores all that is counted, not learned. It reads the network's item vectors, so train those first."""
        self.neighbours.fill(neighbours)
        self.facts.assign(item_facts(sessions, self.num_items))
        vectors = self.network.catalogue.numpy()
        if self.shortlist:
            ends = np.random.default_rng(0).permutation(sessions.targets()[-SAMPLED_FROM:])[:SAMPLED_PREFIXES]
            lengths = np.minimum(sessions.prefix_lengths(ends), self.settings.max_length)
            sample = Prefixes.before(sessions.items, ends.astype(np.int32), lengths.astype(np.int32))
            queries = self.network.scale * self.network.read(sample)[0]
            self.shortlist.fill(vectors, self.network.bias.numpy(), queries.numpy())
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
        masses, readings = self._masses(prefixes), reading_weights(prefixes)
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
        own = tf.concat([pointed[:, None], readings, click_facts(prefixes)], axis=1)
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
        last, same = tf.gather(items, prefixes.newest), is_last_item(prefixes)
        features = [
            tf.math.log(lengths),
            prefixes.distinct / lengths,
            prefixes.sum(same * tf.cast(prefixes.position == 1, tf.float32)),
            tf.math.log(prefixes.sum(same)),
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
