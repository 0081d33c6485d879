"""The re-ranker's network, which turns a candidate's features into its logit."""

import numpy as np
import tensorflow as tf

from nextclick.models.facts import CLICK_FACTS, FACTS, READINGS
from nextclick.models.neighbours import TABLES
from nextclick.models.parts import Part, constant, dense, saveable

PAIR_FEATURES = 3 + FACTS + READINGS + CLICK_FACTS + READINGS * (len(TABLES) + 1 + 2)
PREFIX_FEATURES = 9 + FACTS
HIDDEN = (64, 32)
SPREAD = 0.7


@saveable
class CandidateScorer(Part):
    """A candidate's logit: the first stage's log-probability, plus a correction that starts at zero."""

    def __init__(self, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.of_pair = self.add_weight((PAIR_FEATURES, HIDDEN[0]), "glorot_uniform", name="of_pair")
        self.of_prefix = dense(PREFIX_FEATURES, HIDDEN[0], "glorot_uniform")
        self.hidden = dense(*HIDDEN, "glorot_uniform", "relu")
        self.means = constant(self, "means", (PAIR_FEATURES,))
        self.scales = constant(self, "scales", (PAIR_FEATURES,))
        self.correction = self.table("correction", HIDDEN[1], 1)

    def standardise(self, sample: np.ndarray) -> None:
        """Measures the features once, before the first training, which they then enter at about the same size."""
        if not self.scales.numpy().any():
            rows = sample.reshape(-1, PAIR_FEATURES).astype(np.float32)
            self.means.assign(rows.mean(axis=0))
            self.scales.assign(SPREAD / (rows.std(axis=0) + 0.1))

    def call(self, of_pair: tf.Tensor, of_prefix: tf.Tensor) -> tf.Tensor:
        rows, count = tf.shape(of_pair)[0], tf.shape(of_pair)[1]
        weights = self.of_pair * self.scales[:, None]  # cheaper than scaling every candidate
        shift = self.of_prefix(of_prefix) - self.means[None] @ weights
        first = tf.reshape(tf.reshape(of_pair, [-1, PAIR_FEATURES]) @ weights, [rows, count, HIDDEN[0]])
        first = tf.reshape(tf.nn.relu(first + shift[:, None]), [-1, HIDDEN[0]])
        return 3 * of_pair[..., 0] + tf.reshape(self.hidden(first) @ self.correction, [rows, count])
