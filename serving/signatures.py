"""A model with the shop's own ids around it: what is exported, evaluated and served.

Nothing here asserts, because one failing request would fail its whole batch. It clamps, and skips unknown ids.
"""

import inspect
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from nextclick.models.prefixes import Prefixes
from nextclick.models.recommender import BANNED, MAX_K, Filter, Recommender, best, keep_all
from nextclick.serving.contract import DEFAULT_K, DEFAULT_SIGNATURE, SEPARATOR, Arrays
from nextclick.serving.runtime import in_batches

Outputs = dict[str, tf.Tensor]
INPUTS = {"session": tf.string, "k": tf.int32, "deny": tf.string, "allow": tf.string, "exclude_seen": tf.bool}


class Cells(NamedTuple):
    """The known ids of a batch of strings, in order."""

    rows: tf.Tensor
    items: tf.Tensor


def _ban(scores: tf.Tensor, rows: tf.Tensor, items: tf.Tensor) -> tf.Tensor:
    return tf.tensor_scatter_nd_update(scores, tf.stack([rows, items], axis=1), tf.fill(tf.shape(rows), BANNED))


class Signatures:
    """`trending` scores each of `ids` for a visitor with no known click."""

    def __init__(self, model: Recommender, ids: Sequence[str], trending: np.ndarray) -> None:
        self.model = model
        self._traced: dict[str, tf.types.experimental.ConcreteFunction] = {}
        self.ids = tf.constant([*ids, ""])
        numbers = tf.lookup.KeyValueTensorInitializer(self.ids[:-1], tf.range(len(ids)))
        self.table = tf.lookup.StaticHashTable(numbers, default_value=-1)
        self.trending = tf.constant(trending / trending.sum(), tf.float32)

    @property
    def names(self) -> list[str]:
        return [DEFAULT_SIGNATURE, "recommend", *(["expand"] if self.model.settings.name.startswith("dsetrec") else [])]

    def traced(self, name: str) -> tf.types.experimental.ConcreteFunction:
        if name not in self._traced:
            method = self.default if name == DEFAULT_SIGNATURE else getattr(self, name)
            specs = [tf.TensorSpec([None], INPUTS[key], key) for key in inspect.signature(method).parameters]
            self._traced[name] = tf.function(method, autograph=False).get_concrete_function(*specs)
        return self._traced[name]

    def run(self, name: str, inputs: Arrays) -> Arrays:
        """As `Runtime.run`, without an export."""
        function = self.traced(name)

        def once(rows: Arrays) -> Arrays:
            outputs = function(*(tf.constant(rows[s.name], s.dtype) for s in function.structured_input_signature[0]))
            return {key: output.numpy() for key, output in outputs.items()}

        return in_batches(once, inputs, self.model.batch_size)

    def default(self, session: tf.Tensor) -> Outputs:
        return self._answer(self._parse(session), tf.fill(tf.shape(session), DEFAULT_K), DEFAULT_K, keep_all)

    def recommend(
        self, session: tf.Tensor, k: tf.Tensor, deny: tf.Tensor, allow: tf.Tensor, exclude_seen: tf.Tensor
    ) -> Outputs:
        clicks, denied, restricted = self._parse(session), self._parse(deny), allow != ""
        seen = tf.where(tf.gather(exclude_seen, clicks.rows))[:, 0]
        banned = [tf.concat([a, tf.gather(b, seen)], axis=0) for a, b in zip(denied, clicks, strict=True)]

        def only_allowed(scores: tf.Tensor) -> tf.Tensor:
            cells = tf.stack(self._parse(allow), axis=1)
            return tf.tensor_scatter_nd_update(
                tf.where(restricted[:, None], BANNED, scores), cells, tf.gather_nd(scores, cells)
            )

        def keep(scores: tf.Tensor) -> tf.Tensor:
            allowed = tf.cond(tf.reduce_any(restricted), lambda: only_allowed(scores), lambda: scores)
            return tf.cond(tf.size(banned[0]) > 0, lambda: _ban(allowed, *banned), lambda: allowed)

        k = tf.clip_by_value(k, 0, MAX_K)
        return self._answer(clicks, k, tf.maximum(tf.reduce_max(k), 1), keep)

    def expand(self, session: tf.Tensor) -> Outputs:
        """DSETRec Eq. 8: add the best item that is not in the set yet, and ask again. Scores are those of each pick."""
        size, given = tf.size(session), self._parse(session)
        rows, unknown = tf.range(size), self._lengths(given, size) == 0

        def pick(scores: tf.Tensor, items: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            picked = Cells(tf.repeat(rows, tf.shape(items)[1]), tf.reshape(items, [-1]))
            both = Cells(*(tf.concat(pair, axis=0) for pair in zip(given, picked, strict=True)))
            order = tf.argsort(both.rows, stable=True)
            grown = Cells(tf.gather(both.rows, order), tf.gather(both.items, order))
            score, item = self._top_k(grown, size, unknown, 1, lambda all_scores: _ban(all_scores, *both))
            return tf.concat([scores, score], axis=1), tf.concat([items, item], axis=1)

        scores, items = tf.while_loop(
            lambda scores, _: tf.shape(scores)[1] < DEFAULT_K,
            pick,
            (tf.zeros([size, 0]), tf.zeros([size, 0], tf.int32)),
            shape_invariants=(tf.TensorShape([None, None]),) * 2,
        )
        return self._outputs(scores, items, scores >= 0, unknown)

    def _parse(self, joined: tf.Tensor) -> Cells:
        split = tf.raw_ops.StringSplitV2(input=joined, sep=SEPARATOR)
        items = self.table.lookup(split.values)
        known = tf.where(items >= 0)[:, 0]
        return Cells(tf.cast(tf.gather(split.indices[:, 0], known), tf.int32), tf.gather(items, known))

    @staticmethod
    def _lengths(clicks: Cells, size: tf.Tensor) -> tf.Tensor:
        return tf.math.unsorted_segment_sum(tf.ones_like(clicks.rows), clicks.rows, size)

    def _top_k(
        self, clicks: Cells, size: tf.Tensor, unknown: tf.Tensor, width: tf.Tensor | int, keep: Filter
    ) -> tuple[tf.Tensor, tf.Tensor]:
        lengths = self._lengths(clicks, size)
        # A session with no known click is given a stand-in one, and its answer is then replaced.
        items, ends = tf.pad(clicks.items, [[1, 0]]), 1 + tf.cumsum(lengths)
        prefixes = Prefixes.before(items, ends, tf.clip_by_value(lengths, 1, self.model.settings.max_length))
        found = self.model.top_k(prefixes, width, keep)

        def with_fallback() -> tuple[tf.Tensor, ...]:
            popular = best(keep(tf.tile(self.trending[None], [size, 1])), width, self.model.num_items)
            return tuple(tf.where(unknown[:, None], a, b) for a, b in zip(popular, found, strict=True))

        return tf.cond(tf.reduce_any(unknown), with_fallback, lambda: tuple(found))

    def _answer(self, clicks: Cells, k: tf.Tensor, width: tf.Tensor | int, keep: Filter) -> Outputs:
        unknown = self._lengths(clicks, tf.size(k)) == 0
        scores, items = self._top_k(clicks, tf.size(k), unknown, width, keep)
        missing = [[0, 0], [0, width - tf.shape(scores)[1]]]
        scores, items = tf.pad(scores, missing, constant_values=BANNED), tf.pad(items, missing)
        return self._outputs(scores, items, (scores >= 0) & (tf.range(width) < k[:, None]), unknown)

    def _outputs(self, scores: tf.Tensor, items: tf.Tensor, filled: tf.Tensor, unknown: tf.Tensor) -> Outputs:
        return {
            "items": tf.gather(self.ids, tf.where(filled, items, self.model.num_items)),
            "scores": tf.where(filled, scores, 0.0),
            "count": tf.reduce_sum(tf.cast(filled, tf.int32), axis=1),
            "fallback": unknown,
        }
