"""Scoring only the part of a large catalogue that lies near a session."""

import math

import numpy as np
import scipy.sparse
import tensorflow as tf

from nextclick.models.parts import Part, constant, saveable
from nextclick.models.sessions import ranges

BLOCK = 32
ROUNDS = 8
ITEMS_AT_ONCE = 2048
EMPTY = -1e9  # the bias of a slot that holds no item


def cluster(vectors: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """k-means by cosine: the unit centres, and the number of each vector's nearest."""
    centres, items = np.random.default_rng(0).choice(vectors, count, replace=False), np.arange(len(vectors))
    for _ in range(ROUNDS):
        nearest = np.concatenate(
            [(part @ centres.T).argmax(axis=1) for part in np.split(vectors, items[::ITEMS_AT_ONCE])]
        )
        holds = scipy.sparse.csr_array((np.ones(len(items), np.float32), (nearest, items)), (count, len(items)))
        centres = holds @ vectors
        centres /= np.linalg.norm(centres, axis=1, keepdims=True) + 1e-9
    return centres, nearest


@saveable
class Shortlist(Part):
    """The catalogue in clusters, each cut into blocks that lie together in memory. A session reads `size` slots."""

    def __init__(self, num_items: int, width: int, size: int, **kwargs: object) -> None:
        super().__init__(**kwargs)
        clusters = min(4 * math.isqrt(num_items), num_items)
        blocks = num_items // BLOCK + clusters  # at most; those left over stay empty
        self.blocks_read = math.ceil(size / BLOCK)
        self.centres = constant(self, "centres", (width, clusters))
        self.clusters = constant(self, "clusters", (blocks,), np.int64)
        self.biases = constant(self, "biases", (blocks,))
        self.members = constant(self, "members", (blocks, BLOCK), np.uint32)
        self.vectors = constant(self, "vectors", (blocks, BLOCK, width + 1))

    def fill(self, vectors: np.ndarray, bias: np.ndarray) -> None:
        """Within a cluster, the items with the highest bias come first."""
        centres, nearest = cluster(vectors, self.centres.shape[1])
        order, sizes = np.lexsort((-bias, nearest)), np.bincount(nearest, minlength=len(centres))
        blocks = -(-sizes // BLOCK)
        slots = np.divmod(ranges(BLOCK * (np.cumsum(blocks) - blocks), sizes), BLOCK)
        members, stored = np.zeros(self.members.shape, np.uint32), np.zeros(self.vectors.shape, np.float32)
        stored[..., -1] = EMPTY
        members[slots], stored[slots] = order, np.column_stack([vectors, bias])[order]
        self.centres.assign(centres.T)
        self.clusters.assign(nearest[members[:, 0]])
        self.biases.assign(stored[:, 0, -1])
        self.members.assign(members)
        self.vectors.assign(stored)

    def call(self, queries: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """[B, d] -> items and their logits, each [B, size]. An empty slot has a logit of EMPTY."""
        promise = tf.gather(queries @ self.centres, self.clusters, axis=1) + self.biases
        blocks, size = tf.math.top_k(promise, self.blocks_read, sorted=False).indices, self.blocks_read * BLOCK
        vectors = tf.reshape(tf.gather(self.vectors.value, blocks), [-1, size, self.vectors.shape[-1]])
        logits = tf.linalg.matvec(vectors, tf.pad(queries, [[0, 0], [0, 1]], constant_values=1.0))
        return tf.cast(tf.reshape(tf.gather(self.members.value, blocks), [-1, size]), tf.int32), logits
