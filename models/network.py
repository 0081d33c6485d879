"""The learned models: an item table, an encoder and a softmax, with the parts that the settings ask for."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from nextclick.models import losses
from nextclick.models.attention import AttentionEncoder, Pointer
from nextclick.models.cross_view import CrossViewLosses, unit
from nextclick.models.gru import GruEncoder, retrieval_loss
from nextclick.models.hypergraph import Hypergraph, HypergraphConvolution
from nextclick.models.optimizer import Optimizer, RowAdam
from nextclick.models.parts import constant, normal, saveable
from nextclick.models.prefixes import Prefixes
from nextclick.models.recommender import Recommender, summed_at
from nextclick.models.set_encoder import MeanEncoder, SetEncoder
from nextclick.models.settings import ModelSettings
from nextclick.models.transformer import TransformerEncoder

MAX_LOGIT = 60.0  # exp of it, summed over any catalogue, stays finite in float32


def _encoder(s: ModelSettings) -> keras.Layer:
    if s.encoder == "attention":
        return AttentionEncoder(s.width, s.max_length, s.heads)
    if s.encoder == "transformer":
        return TransformerEncoder(s.width, s.max_length, s.heads, s.transformer_depth, s.positions, s.identity_start)
    if s.encoder == "gru":
        return GruEncoder(s.width)
    if not s.set_extension:
        return MeanEncoder()
    return SetEncoder(s.width, s.max_length, s.first_pool, s.second_pool, s.positions, s.identity_start)


def _renumber(negatives: tf.Tensor, targets: tf.Tensor, prefixes: Prefixes) -> tuple[tf.Tensor, tf.Tensor, Prefixes]:
    """The few items that a batch touches, negatives first, and its targets and prefixes as places among those."""
    touched, places = tf.unique(tf.concat([negatives, targets, prefixes.clicks], axis=0))
    _, targets, clicks = tf.split(places, [tf.size(negatives), tf.size(targets), -1])
    return touched, targets, prefixes._replace(clicks=clicks)


@saveable
class Network(Recommender):
    """BCHRec, DSETRec, the GRU baseline and the first stage of `hybrid`. Its scores are probabilities."""

    def __init__(self, settings: ModelSettings | dict[str, Any], num_items: int) -> None:
        super().__init__(settings, num_items)
        s = self.settings
        self.table = self.add_weight((num_items, s.width), normal(0.1), name="table")
        self.bias = self.add_weight((num_items,), "zeros", trainable=s.item_bias, name="bias")
        self.catalogue = constant(self, "catalogue", (num_items, s.width))
        # The catalogue again, transposed and with the bias below it. A small batch multiplies by it up to three times
        # as fast, and TensorFlow copies a variable at every whole read once anything has gathered from it.
        self.by_column = constant(self, "by_column", (s.width + 1, num_items))
        self.table_adam, self.bias_adam = RowAdam(num_items), RowAdam(num_items)
        self.convolution = HypergraphConvolution(s.graph_depth)
        self.dropout = keras.layers.Dropout(s.dropout)
        self.encoder = _encoder(s)
        self.pointer = Pointer(s.width, s.max_length, s.scale) if s.pointer else None
        has_views = s.contrast_weight or s.divergence_weight
        self.views = CrossViewLosses(s.graph_depth, s.scale, s.epsilon, s.perturbation) if has_views else None
        self.scale = 1.0 if s.loss == "top1" else s.scale

    def _normalise(self, vectors: tf.Tensor) -> tf.Tensor:
        """TOP1 is defined on raw dot products; everything else scores by cosine."""
        return tf.identity(vectors) if self.settings.loss == "top1" else unit(vectors)

    def _convolved(self, graph: Hypergraph | None) -> tf.Tensor:
        if not self.settings.graph_depth:
            return self.table.value
        return self.convolution(tf.convert_to_tensor(self.table), graph=graph)

    def store_catalogue(self, graph: Hypergraph | None) -> None:
        """Convolves the table once, so that recommending needs no graph."""
        vectors = self._normalise(self._convolved(graph))
        self.catalogue.assign(vectors)
        self.by_column.assign(tf.concat([tf.transpose(vectors), self.bias[None]], axis=0))

    def adopt(self, other: "Network", old_rows: np.ndarray) -> None:
        """Takes over what `other` has learned. Item i was its item `old_rows[i]`, or is new if that is negative."""
        self.encoder.set_weights(other.encoder.get_weights())
        if self.pointer and other.pointer:
            self.pointer.set_weights(other.pointer.get_weights())
        kept = old_rows >= 0
        for mine, theirs in ((self.table, other.table), (self.bias, other.bias)):
            values = mine.numpy()
            values[kept] = theirs.numpy()[old_rows[kept]]
            mine.assign(values)
        self.table_adam.adopt(other.table_adam, old_rows)
        self.bias_adam.adopt(other.bias_adam, old_rows)

    def make_optimizer(self) -> Optimizer:
        by_row = {self.table.path: self.table_adam, self.bias.path: self.bias_adam}
        return Optimizer(self.trainable_weights, by_row if self.settings.sparse_updates else {})

    def _encode(self, clicks: tf.Tensor, prefixes: Prefixes, training: bool) -> tuple[tf.Tensor, tf.Tensor]:
        sessions = self._normalise(self.encoder(self.dropout(clicks, training=training), prefixes, training=training))
        if self.pointer is None:
            return sessions, tf.zeros_like(prefixes.row, tf.float32)
        return sessions, tf.exp(tf.minimum(self.pointer(clicks, sessions, prefixes), MAX_LOGIT))

    def read(self, prefixes: Prefixes) -> tuple[tf.Tensor, tf.Tensor]:
        """The session vectors [B, d], and each token's mass in the softmax [T], which is zero without a pointer."""
        return self._encode(tf.gather(self.catalogue.value, prefixes.clicks), prefixes, training=False)

    def masses(self, sessions: tf.Tensor) -> tf.Tensor:
        """[B, N]: the numerators of BCHRec Eq. 12 and DSETRec Eq. 7."""
        logits = tf.pad(self.scale * sessions, [[0, 0], [0, 1]], constant_values=1.0) @ self.by_column
        if self.settings.loss == "top1":
            logits -= tf.reduce_max(logits, axis=1, keepdims=True)
        return tf.exp(logits)

    def mass_of(self, cosines: tf.Tensor, items: tf.Tensor) -> tf.Tensor:
        return tf.exp(self.scale * cosines + tf.gather(self.bias.value, items))

    def call(self, prefixes: Prefixes) -> tf.Tensor:
        sessions, pointed = self.read(prefixes)
        masses = self.masses(sessions)
        if self.pointer:
            masses += summed_at(prefixes.row, prefixes.items, pointed, prefixes.size, self.num_items)
        return masses / tf.reduce_sum(masses, axis=1, keepdims=True)

    def loss_terms(
        self, prefixes: Prefixes, targets: tf.Tensor, negatives: tf.Tensor, chance: tf.Tensor, graph: Hypergraph | None
    ) -> dict[str, tf.Tensor]:
        """BCHRec Eq. 21: each term, and their weighted sum as `total`. `chance` is every item's of being a negative."""
        s = self.settings
        touched, targets, prefixes = _renumber(negatives, targets, prefixes)
        plain = tf.gather(self.table.value, touched)
        vectors = self._normalise(tf.gather(self._convolved(graph), touched) if s.graph_depth else plain)
        bias, chance = tf.gather(self.bias.value, touched), tf.gather(chance, negatives)
        sessions, pointed = self._encode(tf.gather(vectors, prefixes.clicks), prefixes, training=True)

        if s.loss == "top1":
            scores = tf.matmul(sessions, tf.gather(vectors, targets), transpose_b=True) + tf.gather(bias, targets)
            main = losses.top1(scores, targets)
        elif s.encoder == "gru":
            main = retrieval_loss(sessions, tf.gather(vectors, targets), targets, s.scale)
        else:
            own, total = losses.softmax_masses(s.scale * sessions, vectors, bias, targets, chance)
            is_target = tf.cast(prefixes.items == tf.gather(targets, prefixes.row), tf.float32)
            own, total = own + prefixes.sum(pointed * is_target), total + prefixes.sum(pointed)
            main = tf.reduce_mean(tf.math.log(total) - tf.math.log(own))

        terms = {"recommendation": main}
        if self.views is not None:
            count = s.view_batch
            rows, wanted, few = _renumber(tf.range(tf.size(negatives)), targets[:count], prefixes.head(count))
            convolved, unconvolved = tf.gather(vectors, rows), unit(tf.gather(plain, rows))
            terms |= self.views(sessions[:count], convolved, unconvolved, tf.gather(bias, rows), few, wanted)
        if s.l2:
            terms["l2"] = tf.add_n([tf.reduce_sum(tf.square(weight)) for weight in self.trainable_weights])
        weights = {"recommendation": 1.0, "contrast": s.contrast_weight, "divergence": s.divergence_weight, "l2": s.l2}
        terms = {name: term for name, term in terms.items() if weights[name]}
        return terms | {"total": tf.add_n([weights[name] * term for name, term in terms.items()])}
