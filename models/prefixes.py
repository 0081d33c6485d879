"""A batch of session prefixes as flat tokens, and the segment operations on it. There is no padding."""

from typing import NamedTuple

import tensorflow as tf


def spans(lengths: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """For each of `sum(lengths)` slots: the span it belongs to, and its place within that span."""
    counted = tf.raw_ops.RaggedRange(starts=0, limits=lengths, deltas=1, Tsplits=tf.int32)
    place = counted.rt_dense_values
    # Marking each span's start and summing is several times faster than tf.repeat.
    marks = tf.math.unsorted_segment_sum(tf.ones_like(lengths), counted.rt_nested_splits[1:], tf.size(place) + 1)
    return tf.cumsum(marks)[:-1], place


def segment_softmax(logits: tf.Tensor, segments: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    highest = tf.stop_gradient(tf.math.unsorted_segment_max(logits, segments, count))
    weights = tf.exp(logits - tf.gather(highest, segments))
    return weights / tf.gather(tf.math.unsorted_segment_sum(weights, segments, count), segments)


class Prefixes(NamedTuple):
    """B prefixes over C clicks. A token is one click in one prefix; there are T, newest first within a prefix.

    Prefixes of the same session share their clicks, so whatever depends on the click alone is computed once.
    """

    clicks: tf.Tensor  # [C] the item of each click
    click: tf.Tensor  # [T] the click of each token
    row: tf.Tensor  # [T] the prefix of each token
    position: tf.Tensor  # [T] 0 for the newest click
    repeats: tf.Tensor  # [T] how often the token's item occurs in its prefix
    lengths: tf.Tensor  # [B] each at least 1

    @classmethod
    def before(cls, items: tf.Tensor, ends: tf.Tensor, lengths: tf.Tensor) -> "Prefixes":
        """The `lengths` clicks of `items` that come just before each of `ends`."""
        row, position = spans(lengths)
        places, click = tf.unique(tf.gather(ends, row) - 1 - position)
        clicks = tf.gather(items, places)
        pairs = tf.cast(row, tf.int64) * 2**31 + tf.cast(tf.gather(clicks, click), tf.int64)
        _, pair, counts = tf.unique_with_counts(pairs)
        return cls(clicks, click, row, position, tf.gather(counts, pair), lengths)

    @classmethod
    def of(cls, sessions: list[list[int]]) -> "Prefixes":
        """From lists of item numbers, oldest first."""
        lengths = tf.constant([len(session) for session in sessions])
        return cls.before(tf.constant([item for session in sessions for item in session]), tf.cumsum(lengths), lengths)

    @property
    def size(self) -> tf.Tensor:
        return tf.size(self.lengths)

    @property
    def items(self) -> tf.Tensor:
        """[T] the item of each token."""
        return tf.gather(self.clicks, self.click)

    @property
    def newest(self) -> tf.Tensor:
        """[B] the token of each prefix's last click."""
        return tf.cumsum(self.lengths, exclusive=True)

    @property
    def last_click(self) -> tf.Tensor:
        return tf.gather(self.click, self.newest)

    @property
    def distinct(self) -> tf.Tensor:
        """[B] how many different items each prefix holds."""
        return tf.round(self.sum(1 / tf.cast(self.repeats, tf.float32)))

    def head(self, count: int) -> "Prefixes":
        """The first `count` prefixes. Clicks are in the order of their first tokens, so theirs come first."""
        lengths = self.lengths[:count]
        end = tf.reduce_sum(lengths)
        clicks = self.clicks[: tf.reduce_max(self.click[:end]) + 1]
        return Prefixes(clicks, self.click[:end], self.row[:end], self.position[:end], self.repeats[:end], lengths)

    def sum(self, tokens: tf.Tensor) -> tf.Tensor:
        """[T, ...] -> [B, ...]"""
        return tf.math.unsorted_segment_sum(tokens, self.row, self.size)

    def mean(self, tokens: tf.Tensor) -> tf.Tensor:
        """[T, d] -> [B, d]"""
        return self.sum(tokens) / tf.cast(self.lengths, tf.float32)[:, None]

    def softmax(self, logits: tf.Tensor) -> tf.Tensor:
        """[T, ...] -> weights that sum to one within each prefix."""
        return segment_softmax(logits, self.row, self.size)
