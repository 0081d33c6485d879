"""The GRU retrieval baseline. The only module that imports TensorFlow Recommenders."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

import keras
import tensorflow as tf

from nextclick.models.parts import Part, saveable
from nextclick.models.prefixes import Prefixes


@contextmanager
def recommenders() -> Iterator[ModuleType]:
    """TensorFlow Recommenders, which needs `tf.keras` to be Keras 2. It is so only within this block."""
    import tf_keras

    usual, tf.keras = tf.keras, tf_keras
    try:
        import tensorflow_recommenders

        yield tensorflow_recommenders
    finally:
        tf.keras = usual


@saveable
class GruEncoder(Part):
    """The state of a GRU after the prefix's last click."""

    def __init__(self, width: int, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.width = width
        self.cell = keras.layers.GRUCell(width)
        self.cell.build((None, width))

    def call(self, clicks: tf.Tensor, prefixes: Prefixes) -> tf.Tensor:
        def read(position: tf.Tensor, states: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            rows = tf.where(prefixes.lengths > position)  # only the prefixes that reach back this far
            click = tf.gather(prefixes.click, tf.gather_nd(prefixes.newest, rows) + position)
            updated, _ = self.cell(tf.gather(clicks, click), [tf.gather_nd(states, rows)])
            return position - 1, tf.ensure_shape(tf.tensor_scatter_nd_update(states, rows, updated), states.shape)

        start = tf.reduce_max(prefixes.lengths) - 1, tf.zeros([prefixes.size, self.width])
        return tf.while_loop(lambda position, _: position >= 0, read, start)[1]


def retrieval_loss(sessions: tf.Tensor, candidates: tf.Tensor, ids: tf.Tensor, scale: float) -> tf.Tensor:
    """TFRS's retrieval task: a softmax over the batch's targets, corrected for how often each occurs in it."""
    _, which, counts = tf.unique_with_counts(ids)
    size = tf.cast(tf.size(ids), tf.float32)
    share = tf.cast(tf.gather(counts, which), tf.float32) / size
    with recommenders() as tfrs:
        task = tfrs.tasks.Retrieval(temperature=1 / scale, remove_accidental_hits=True)
        converted = tf.function(task)  # it needs AutoGraph, which the training step goes without
        return converted(sessions, candidates, candidate_sampling_probability=share, candidate_ids=ids) / size
