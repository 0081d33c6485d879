"""A sparse matrix inside a model, read a few rows at a time in stock TensorFlow ops."""

import numpy as np
import tensorflow as tf

from nextclick.models.parts import Part, constant, saveable
from nextclick.models.prefixes import spans
from nextclick.models.sessions import Rows


@saveable
class SparseRows(Part):
    def __init__(self, rows: int, cells: int, depth: int, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.starts = constant(self, "starts", (rows + 1,), np.int64)
        # 32-bit integer variables cannot live on a GPU; unsigned ones can.
        self.columns = constant(self, "columns", (cells,), np.uint32)
        self.cell_values = constant(self, "values", (cells, depth), np.float16)

    def fill(self, rows: Rows) -> None:
        self.starts.assign(np.concatenate([[0], np.cumsum(rows.lengths)]))
        self.columns.assign(rows.columns.astype(np.uint32))
        self.cell_values.assign(rows.values)

    def call(self, rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """For each filled cell of `rows`: which of `rows` it is in, its column, and its number for `values`."""
        starts = tf.cast(tf.gather(self.starts.value, rows), tf.int32)
        owner, place = spans(tf.cast(tf.gather(self.starts.value, rows + 1), tf.int32) - starts)
        cells = tf.gather(starts, owner) + place
        return owner, tf.cast(tf.gather(self.columns.value, cells), tf.int32), cells

    def values(self, cells: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.gather(self.cell_values.value, cells), tf.float32)
