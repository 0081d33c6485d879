"""DSETRec's session encoder, which does not see the order of the clicks."""

import tensorflow as tf

from nextclick.models.parts import Part, dense, normal, saveable, start_as
from nextclick.models.prefixes import Prefixes
from nextclick.models.transformer import ReversePositions


@saveable
class SetPool(Part):
    """One vector per prefix: a mean, sum, max or min, or the order-free attention that we take DSETRec Eq. 12 to be."""

    def __init__(self, kind: str, width: int, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.kind = kind
        if kind == "attention":
            self.hidden = dense(width, width, "glorot_uniform", "tanh")
            self.logit = dense(width, 1, "glorot_uniform")

    def call(self, tokens: tf.Tensor, prefixes: Prefixes) -> tf.Tensor:
        if self.kind == "attention":
            return prefixes.sum(prefixes.softmax(self.logit(self.hidden(tokens))) * tokens)
        if self.kind in ("max", "min"):
            extreme = tf.math.unsorted_segment_max if self.kind == "max" else tf.math.unsorted_segment_min
            return extreme(tokens, prefixes.row, prefixes.size)
        return prefixes.sum(tokens) if self.kind == "sum" else prefixes.mean(tokens)


@saveable
class SetEncoder(Part):
    """DSETRec Eq. 5 and 6: u = pool₁(x + DNN₁(x)); h = u + DNN₂(u); F = linear(pool₂ of h, once per click).

    Eq. 9 to 11 are the batch itself: DNN₁ runs once per click, and each prefix pools the clicks up to its end.
    """

    def __init__(
        self,
        width: int,
        max_length: int,
        first_pool: str,
        second_pool: str,
        positions: bool,
        identity_start: bool,
        **kwargs: object,
    ) -> None:
        super().__init__(**kwargs)
        self.second_pool = second_pool
        self.positions = ReversePositions(width, max_length, identity_start) if positions else None
        self.element = dense(width, width, start_as(normal(0.01), identity_start), "relu")
        self.pool = SetPool(first_pool, width)
        self.whole = dense(width, width, start_as(normal(0.01), identity_start), "relu")
        self.output_map = dense(width, width, start_as("identity", identity_start))

    def call(self, clicks: tf.Tensor, prefixes: Prefixes) -> tf.Tensor:
        if self.positions:
            placed = self.positions(clicks, prefixes)
            tokens = placed + self.element(placed)
        else:
            tokens = tf.gather(clicks + self.element(clicks), prefixes.click)
        pooled = self.pool(tokens, prefixes)
        shared = pooled + self.whole(pooled)
        # Every click holds the same h, so its mean, max and min are h, and its sum is h times the length.
        if self.second_pool == "sum":
            shared *= tf.cast(prefixes.lengths, tf.float32)[:, None]
        return self.output_map(shared)


@saveable
class MeanEncoder(Part):
    """DSETRec without set extension, and the start of BCHRec's session view: the mean of the clicks."""

    def call(self, clicks: tf.Tensor, prefixes: Prefixes) -> tf.Tensor:
        return prefixes.mean(tf.gather(clicks, prefixes.click))
