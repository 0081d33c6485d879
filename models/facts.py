"""What the re-ranker is told about items and clicks that needs no model to work out."""

import numpy as np
import tensorflow as tf

from nextclick.models.neighbours import PRIOR, session_ages
from nextclick.models.prefixes import Prefixes
from nextclick.models.sessions import Sessions

READINGS, CLICK_FACTS, FACTS = 4, 6, 8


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


def reading_weights(prefixes: Prefixes) -> tf.Tensor:
    """[T, READINGS]: each click's weight in the last click, the prefix by recency, its mean, and the click before."""
    position, lengths = tf.cast(prefixes.position, tf.float32), tf.cast(prefixes.lengths, tf.float32)
    is_last, is_second = (tf.cast(prefixes.position == place, tf.float32) for place in (0, 1))
    return tf.stack([is_last, 0.7**position, 1 / tf.gather(lengths, prefixes.row), is_second], axis=1)


def is_last_item(prefixes: Prefixes) -> tf.Tensor:
    return tf.cast(prefixes.items == tf.gather(tf.gather(prefixes.items, prefixes.newest), prefixes.row), tf.float32)


def click_facts(prefixes: Prefixes) -> tf.Tensor:
    """[T, CLICK_FACTS]. Visitors retrace their steps, so it matters what came next to the last item before."""
    position, same = tf.cast(prefixes.position, tf.float32), is_last_item(prefixes)
    is_first = tf.cast(prefixes.position == tf.gather(prefixes.lengths, prefixes.row) - 1, tf.float32)
    followed_it = tf.pad(same[1:], [[0, 1]]) * (1 - is_first)
    led_to_it = tf.pad(same[:-1], [[1, 0]]) * tf.minimum(position - 1, 1) * tf.minimum(position, 1)
    is_third = tf.cast(prefixes.position == 2, tf.float32)
    return tf.stack([tf.ones_like(same), is_first, is_third, 0.92**position, followed_it, led_to_it], axis=1)
