"""The one interface of every model."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from nextclick.models.prefixes import Prefixes
from nextclick.models.settings import ModelSettings

# Takes scores [B, N], which are never negative, and sets those of unwanted items to BANNED.
Filter = Callable[[tf.Tensor], tf.Tensor]
BANNED = -1.0
MAX_K = 100


def keep_all(scores: tf.Tensor) -> tf.Tensor:
    return scores


def add_at(scores: tf.Tensor, rows: tf.Tensor, items: tf.Tensor, amounts: tf.Tensor) -> tf.Tensor:
    return tf.tensor_scatter_nd_add(scores, tf.stack([rows, items], axis=1), amounts)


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

    def get_config(self) -> dict[str, Any]:
        return {"settings": self.settings.model_dump(), "num_items": self.num_items, **self.sizes}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Recommender":
        return cls(**config)

    def top_k(self, prefixes: Prefixes, k: int | tf.Tensor, keep: Filter = keep_all) -> tuple[tf.Tensor, tf.Tensor]:
        """Scores and items, [B, min(k, N)], best first. Slots that only an unwanted item could fill score below 0."""
        return tuple(tf.math.top_k(keep(self(prefixes)), tf.minimum(k, self.num_items)))
