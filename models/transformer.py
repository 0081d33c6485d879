"""BCHRec's session encoder."""

import keras
import tensorflow as tf

from nextclick.models.parts import Part, dense, saveable, start_as
from nextclick.models.prefixes import Prefixes, segment_softmax, spans


@saveable
class ReversePositions(Part):
    """BCHRec Eq. 5 and 6: tanh(W[x; p] + b), with the last click at position 0."""

    def __init__(self, width: int, max_length: int, identity_start: bool = True, **kwargs: object) -> None:
        super().__init__(**kwargs)
        # W is split in two, so that each half multiplies a click or a position once, not once per token.
        self.of_item = dense(width, width, start_as("identity", identity_start))
        self.of_position = dense(width, width, start_as("identity", identity_start))
        self.positions = self.table("positions", max_length, width, deviation=0.01 if identity_start else 0.1)

    def call(self, clicks: tf.Tensor, prefixes: Prefixes) -> tf.Tensor:
        """[C, d] -> [T, d]"""
        positions = self.of_position(tf.convert_to_tensor(self.positions))
        return tf.tanh(tf.gather(self.of_item(clicks), prefixes.click) + tf.gather(positions, prefixes.position))


@saveable
class TransformerBlock(Part):
    """BCHRec Eq. 8 to 10, with the softmax that Eq. 8 omits, and a residual around each half."""

    def __init__(self, width: int, heads: int, identity_start: bool = True, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.width, self.heads = width, heads
        # Inputs are unit vectors, whose entries are far smaller than the usual initialisers expect.
        wide = keras.initializers.VarianceScaling(9.0)
        self.query = dense(width, width, start_as(wide, identity_start))
        self.key = dense(width, width, start_as(wide.clone(), identity_start))
        self.value = dense(width, width, start_as(keras.initializers.Identity(3.0), identity_start))
        self.expand = dense(width, width, start_as("glorot_uniform", identity_start), "relu")
        self.contract = dense(width, width, start_as("zeros", identity_start))

    def call(self, tokens: tf.Tensor, prefixes: Prefixes, last_only: bool = False) -> tf.Tensor:
        """[T, d] -> [T, d], or [B, d] if only the last click's output is needed."""
        keys, values = self.key(tokens), self.value(tokens)
        if last_only:
            asking, asker = tf.gather(tokens, prefixes.newest), prefixes.row
        else:
            asking = tokens
            asker, place = spans(tf.gather(prefixes.lengths, prefixes.row))
            asked = tf.gather(tf.gather(prefixes.newest, prefixes.row), asker) + place
            keys, values = tf.gather(keys, asked), tf.gather(values, asked)
        count, head_width = tf.shape(asking)[0], self.width // self.heads
        in_head = tf.repeat(tf.eye(self.heads), head_width, axis=0)  # [d, heads]; products with it beat reshapes
        logits = (tf.gather(self.query(asking), asker) * keys) @ in_head / head_width**0.5
        weights = tf.matmul(segment_softmax(logits, asker, count), in_head, transpose_b=True)
        attended = asking + tf.math.unsorted_segment_sum(weights * values, asker, count)
        return attended + self.contract(self.expand(attended))


@saveable
class TransformerEncoder(Part):
    """BCHRec Eq. 7 and 11: the sum of every block's output at the last click."""

    def __init__(
        self,
        width: int,
        max_length: int,
        heads: int,
        depth: int,
        positions: bool,
        identity_start: bool,
        **kwargs: object,
    ) -> None:
        super().__init__(**kwargs)
        self.positions = ReversePositions(width, max_length, identity_start) if positions else None
        self.blocks = [TransformerBlock(width, heads, identity_start) for _ in range(depth)]

    def call(self, clicks: tf.Tensor, prefixes: Prefixes) -> tf.Tensor:
        tokens = self.positions(clicks, prefixes) if self.positions else tf.gather(clicks, prefixes.click)
        outputs = []
        for block in self.blocks[:-1]:
            tokens = block(tokens, prefixes)
            outputs.append(tf.gather(tokens, prefixes.newest))
        return tf.add_n([*outputs, self.blocks[-1](tokens, prefixes, last_only=True)])
