"""The main losses, and the sampling of negatives."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf


class NegativeSampler:
    """Draws `count` different items, by the square root of their popularity, or all of them if there are no more."""

    def __init__(self, clicks: np.ndarray, count: int, random: np.random.Generator) -> None:
        self.random = random
        self.count = min(count or len(clicks), len(clicks))
        weights = np.sqrt(clicks + 1.0)
        # An item cannot be drawn more than once, so the most popular ones are certain and the rest share what is left.
        ordered = np.sort(weights)[::-1]
        rates = (self.count - np.arange(self.count)) / np.cumsum(ordered[::-1])[::-1][: self.count]
        rate = rates[np.argmax(rates * ordered[: self.count] <= 1 + 1e-9)]
        self.chance = np.minimum(weights * rate, 1.0)
        self._draws_left = 0

    def draw(self) -> np.ndarray:
        """Systematic sampling: evenly spaced points on the items' chances, laid end to end in a random order."""
        if not self._draws_left:
            self._order = self.random.permutation(len(self.chance)).astype(np.int32)
            self._ends = np.cumsum(self.chance[self._order])
            self._draws_left = len(self.chance) // self.count
        self._draws_left -= 1
        points = np.arange(self.count) + self.random.uniform(1e-4, 1 - 1e-4)
        return np.sort(self._order[np.searchsorted(self._ends, points)])


@tf.custom_gradient
def sum_of_exponentials(queries: tf.Tensor, keys: tf.Tensor) -> tuple[tf.Tensor, Callable[..., tuple[tf.Tensor, ...]]]:
    """Σⱼ exp(qᵢ·kⱼ), for bounded logits. Its gradient is two products, with no further pass over the [B, M] matrix."""
    exponentials = tf.exp(tf.matmul(queries, keys, transpose_b=True))

    def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        upstream = upstream[:, None]
        return upstream * (exponentials @ keys), tf.matmul(exponentials, upstream * queries, transpose_a=True)

    return tf.reduce_sum(exponentials, axis=1), gradient


def softmax_masses(
    queries: tf.Tensor, keys: tf.Tensor, bias: tf.Tensor, targets: tf.Tensor, chance: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """The numerator and an unbiased estimate of the denominator of BCHRec Eq. 13 and DSETRec Eq. 7.

    The first `len(chance)` rows of `keys` are the sample, and `chance` is how likely each was to be drawn. `targets`
    are rows of `keys`. With every chance at one, this is the full softmax.
    """
    count = tf.size(chance)
    sampled = sum_of_exponentials(
        tf.pad(queries, [[0, 0], [0, 1]], constant_values=1.0),
        tf.concat([keys[:count], (bias[:count] - tf.math.log(chance))[:, None]], axis=1),
    )
    own = tf.exp(tf.reduce_sum(queries * tf.gather(keys, targets), axis=1) + tf.gather(bias, targets))
    # The target counts exactly once, whether or not it was drawn.
    counted = tf.gather(tf.concat([1 / chance, [0.0]], axis=0), tf.minimum(targets, count))
    return own, own + tf.nn.relu(sampled - counted * own)


def top1(scores: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
    """DSETRec Eq. 13. `scores[i, j]` is session i's for session j's target; those equal to its own are left out."""
    is_negative = tf.cast(targets[:, None] != targets[None, :], tf.float32)
    terms = tf.sigmoid(scores - tf.linalg.diag_part(scores)[:, None]) + tf.sigmoid(tf.square(scores))
    return tf.reduce_mean(tf.math.divide_no_nan(tf.reduce_sum(terms * is_negative, 1), tf.reduce_sum(is_negative, 1)))
