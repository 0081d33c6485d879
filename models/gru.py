"""The GRU retrieval baseline. The only module that imports TensorFlow Recommenders."""

import os
from types import ModuleType

import keras
import tensorflow as tf

from nextclick.models.parts import Part, saveable
from nextclick.models.prefixes import Prefixes


def recommenders() -> ModuleType:
    """TensorFlow Recommenders, which imports only when `tf.keras` is Keras 2. It then works beside Keras 3."""
    os.environ["TF_USE_LEGACY_KERAS"] = "1"
    import tensorflow_recommenders

    return tensorflow_recommenders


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
    with tf.init_scope():
        task = recommenders().tasks.Retrieval(temperature=1 / scale, remove_accidental_hits=True)
    share = tf.cast(tf.gather(counts, which), tf.float32) / size
    return task(sessions, candidates, candidate_sampling_probability=share, candidate_ids=ids) / size
