"""Scoring each click within its prefix: to pool the clicks into a session vector, and to point at them."""

import keras
import tensorflow as tf

from nextclick.models.parts import Part, dense, saveable
from nextclick.models.prefixes import Prefixes

HIDDEN = 32
MAX_REPEATS = 8
# Adam moves each weight at about the same speed; these few numbers have far to go, so they count several times.
GAIN = 3.0


@saveable
class ClickScorer(Part):
    """Logits per token, from its item, reverse position and repeats, and its prefix's vector, length and repeats."""

    def __init__(self, width: int, max_length: int, outputs: int, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.of_click = dense(width, HIDDEN, "lecun_normal")
        self.of_prefix = dense(width, HIDDEN, "lecun_normal")
        self.positions = self.table("positions", max_length, HIDDEN, deviation=0.02)
        self.repeats = self.table("repeats", MAX_REPEATS, HIDDEN, deviation=0.02)
        self.lengths = self.table("lengths", max_length + 1, HIDDEN, deviation=0.02)
        self.revisits = self.table("revisits", MAX_REPEATS, HIDDEN, deviation=0.02)
        self.logits = dense(HIDDEN, outputs, "lecun_normal")
        self.position_logits = self.table("position_logits", max_length, outputs)

    def call(self, clicks: tf.Tensor, summary: tf.Tensor, prefixes: Prefixes) -> tf.Tensor:
        """[C, d] and [B, d] -> [T, outputs]"""
        revisits = tf.minimum(prefixes.lengths - tf.cast(prefixes.distinct, tf.int32), MAX_REPEATS - 1)
        of_prefix = self.of_prefix(summary) + tf.gather(self.lengths, prefixes.lengths)
        hidden = tf.add_n(
            [
                tf.gather(self.of_click(clicks), prefixes.click),
                tf.gather(of_prefix + tf.gather(self.revisits, revisits), prefixes.row),
                tf.gather(self.positions, prefixes.position),
                tf.gather(self.repeats, tf.minimum(prefixes.repeats, MAX_REPEATS) - 1),
            ]
        )
        return self.logits(tf.tanh(GAIN * hidden)) + GAIN * tf.gather(self.position_logits, prefixes.position)


@saveable
class AttentionEncoder(Part):
    """DSETRec's attention pooling and residual network, with BCHRec's reverse positions and last-click query.

    Positions only weigh the clicks, so the session vector stays close to a weighted mean of its items.
    """

    def __init__(self, width: int, max_length: int, heads: int, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.scorer = ClickScorer(width, max_length, heads)
        self.expand = dense(2 * width, width, "lecun_normal")
        self.dropout = keras.layers.Dropout(0.3)
        self.contract = dense(width, width, "zeros")

    def call(self, clicks: tf.Tensor, prefixes: Prefixes, training: bool = False) -> tf.Tensor:
        tokens, last = tf.gather(clicks, prefixes.click), tf.gather(clicks, prefixes.last_click)
        weights = prefixes.softmax(self.scorer(clicks, last + prefixes.mean(tokens), prefixes))
        pooled = prefixes.sum(tf.reduce_mean(weights, axis=1, keepdims=True) * tokens)
        hidden = tf.nn.relu(GAIN * self.expand(tf.concat([pooled, last], axis=1)))
        return pooled + self.contract(self.dropout(hidden, training=training))


@saveable
class Pointer(Part):
    """A logit for each click of the prefix, in the same softmax as the catalogue."""

    def __init__(self, width: int, max_length: int, scale: float, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.scale = scale
        self.scorer = ClickScorer(width, max_length, 1)
        self.trust = self.table("trust")

    def call(self, clicks: tf.Tensor, sessions: tf.Tensor, prefixes: Prefixes) -> tf.Tensor:
        """Unit vectors [C, d] and [B, d] -> [T]"""
        cosines = tf.reduce_sum(tf.gather(clicks, prefixes.click) * tf.gather(sessions, prefixes.row), axis=1)
        # It starts level with the catalogue's logit for a cosine of 0.6.
        return self.scorer(clicks, sessions, prefixes)[:, 0] + self.scale * ((0.5 + self.trust) * cosines + 0.3)
