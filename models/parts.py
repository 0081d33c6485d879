"""What all layers share: registration for Keras' save and load, and ways to make weights."""

import keras
import numpy as np

saveable = keras.saving.register_keras_serializable("nextclick")


def normal(deviation: float) -> keras.Initializer:
    return keras.initializers.RandomNormal(stddev=deviation)


class Part(keras.Layer):
    """A layer whose shapes follow from its arguments, so that it has its weights from the start."""

    def __init__(self, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.built = True

    def table(self, name: str, *shape: int, deviation: float = 0.0) -> keras.Variable:
        return self.add_weight(shape, normal(deviation) if deviation else "zeros", name=name)


def dense(inputs: int, outputs: int, start: keras.Initializer | str, activation: str | None = None) -> keras.Layer:
    layer = keras.layers.Dense(outputs, activation, kernel_initializer=start)
    layer.build((None, inputs))
    return layer


def start_as(fast: keras.Initializer | str, identity_start: bool) -> keras.Initializer | str:
    """`fast` is a start from which the encoder learns in few steps; BCHRec §4.1.4 starts all from N(0, 0.1)."""
    return fast if identity_start else normal(0.1)


def constant(layer: keras.Layer, name: str, shape: tuple[int, ...], dtype: type = np.float32) -> keras.Variable:
    """A weight that is counted or computed, not learned."""
    return layer.add_weight(shape, "zeros", np.dtype(dtype).name, trainable=False, autocast=False, name=name)
