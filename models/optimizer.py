"""Adam, at a cost that follows the batch and not the catalogue."""

import keras
import numpy as np
import tensorflow as tf

from nextclick.models.parts import Part, constant, saveable

BETA_1, BETA_2, EPSILON = 0.9, 0.999, 1e-7
MEMORY = 1000.0  # steps, as in Adam's second moment


@saveable
class RowAdam(Part):
    """A stand-in for Adam on an item table, which touches only the rows that have a gradient.

    Adam's momentum keeps a row moving after its last gradient, so it cannot skip rows. This makes that whole move at
    once, and divides by the root of the row's mean squared gradient. That mean is saved with the model: without it,
    further training would take the first faint gradient of each row for a strong one.
    """

    def __init__(self, rows: int, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.squares = constant(self, "squares", (rows,))
        self.steps = constant(self, "steps", ())

    def adopt(self, other: "RowAdam", old_rows: np.ndarray) -> None:
        """Takes over the means, as if from MEMORY steps at most. New rows start like the rarely touched old ones."""
        steps = min(float(other.steps.numpy()), MEMORY)
        squares = other.squares.numpy() * steps / max(float(other.steps.numpy()), 1)
        self.squares.assign(np.where(old_rows >= 0, squares[old_rows], np.quantile(squares, 0.05)))
        self.steps.assign(steps)

    def step(self, gradient: tf.Tensor | tf.IndexedSlices, weight: tf.Variable, rate: tf.Tensor) -> None:
        """A sparse `gradient` names no row twice."""
        sparse = isinstance(gradient, tf.IndexedSlices)
        values, rows = (gradient.values, gradient.indices) if sparse else (gradient, tf.range(weight.shape[0]))
        matrix = tf.reshape(values, [tf.size(rows), -1])
        squares = tf.gather(self.squares.value, rows) + tf.reduce_mean(tf.square(matrix), axis=1)
        self.squares.value.scatter_update(tf.IndexedSlices(squares, rows))
        sizes = rate / (tf.sqrt(squares / self.steps.value.assign_add(1.0)) + EPSILON)
        weight.scatter_sub(tf.IndexedSlices(tf.reshape(matrix * sizes[:, None], tf.shape(values)), rows))


class Optimizer:
    """Adam through TensorFlow's fused kernel, except on the weights that have a `RowAdam` in `by_row`, by path."""

    def __init__(self, weights: list[keras.Variable], by_row: dict[str, RowAdam]) -> None:
        self.weights = [weight.value for weight in weights]
        self.by_row = [by_row.get(weight.path) for weight in weights]
        self.steps = tf.Variable(0.0)
        self.moments = [
            [] if rows else [tf.Variable(tf.zeros(weight.shape)) for _ in range(2)]
            for weight, rows in zip(weights, self.by_row, strict=True)
        ]

    @property
    def variables(self) -> list[tf.Variable]:
        return [self.steps, *tf.nest.flatten(self.moments)]

    def apply(self, gradients: list[tf.Tensor | tf.IndexedSlices], rate: tf.Tensor) -> None:
        steps = self.steps.assign_add(1.0)
        powers = BETA_1**steps, BETA_2**steps
        for weight, rows, moments, gradient in zip(self.weights, self.by_row, self.moments, gradients, strict=True):
            if rows:
                rows.step(gradient, weight, rate)
                continue
            tf.raw_ops.ResourceApplyAdam(
                var=weight.handle,
                m=moments[0].handle,
                v=moments[1].handle,
                beta1_power=powers[0],
                beta2_power=powers[1],
                lr=rate,
                beta1=BETA_1,
                beta2=BETA_2,
                epsilon=EPSILON,
                grad=tf.convert_to_tensor(gradient),
            )
