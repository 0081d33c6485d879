"""The one interface of every model."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from nextclick.models.batches import scoring_batch
from nextclick.models.prefixes import Prefixes
from nextclick.models.settings import ModelSettings

# Takes scores [B, N], which are never negative, and sets those of unwanted items to BANNED.
Filter = Callable[[tf.Tensor], tf.Tensor]
BANNED = -1.0
MAX_K = 100
GROUP = 16


def keep_all(scores: tf.Tensor) -> tf.Tensor:
    return scores


def summed_at(rows: tf.Tensor, items: tf.Tensor, amounts: tf.Tensor, size: tf.Tensor, num_items: int) -> tf.Tensor:
    """[size, num_items]. As `tf.scatter_nd`, which takes ten times as long for each amount."""
    cells = tf.math.unsorted_segment_sum(amounts, rows * num_items + items, size * num_items)
    return tf.reshape(cells, [-1, num_items])


def best(scores: tf.Tensor, k: int | tf.Tensor, num_items: int, ordered: bool = True) -> tuple[tf.Tensor, tf.Tensor]:
    """`tf.math.top_k`, several times faster on a large catalogue: the best k are within the k best groups of items."""
    if num_items < 2 * GROUP * MAX_K:
        return tuple(tf.math.top_k(scores, tf.minimum(k, num_items), ordered))
    groups = -(-num_items // GROUP)
    scores = tf.pad(scores, [[0, 0], [0, groups * GROUP - num_items]], constant_values=2 * BANNED)
    scores = tf.reshape(scores, [-1, groups, GROUP])
    peaks, chosen = tf.math.top_k(tf.reduce_max(scores, axis=2), k, sorted=False)
    scores = tf.reshape(tf.gather(scores, chosen, batch_dims=1), [-1, GROUP * k])
    # What is below all k peaks is out already, and top_k passes over equal values faster.
    scores = tf.where(scores < tf.reduce_min(peaks, axis=1, keepdims=True), 2 * BANNED, scores)
    scores, places = tf.math.top_k(scores, k, ordered)
    return scores, GROUP * tf.gather(chosen, places // GROUP, batch_dims=1) + places % GROUP


class Recommender(keras.Model):
    """Calling it on `Prefixes` gives a score of 0 or more for each of `num_items` items, as [B, N].

    `sizes` holds whatever else the shapes of a model's weights depend on.
    """

    def __init__(self, settings: ModelSettings | dict[str, Any], num_items: int, **sizes: int) -> None:
        super().__init__()
        self.settings = ModelSettings.model_validate(settings)
        self.num_items = num_items
        self.sizes = sizes
        self.built = True

    @property
    def batch_size(self) -> int:
        """How many sessions to score at once."""
        return scoring_batch(self.num_items)

    def get_config(self) -> dict[str, Any]:
        return {"settings": self.settings.model_dump(), "num_items": self.num_items, **self.sizes}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Recommender":
        return cls(**config)

    def top_k(self, prefixes: Prefixes, k: int | tf.Tensor, keep: Filter = keep_all) -> tuple[tf.Tensor, tf.Tensor]:
        """Scores and items, [B, min(k, N)], best first. Slots that only an unwanted item could fill score below 0."""
        return best(keep(self(prefixes)), k, self.num_items)
