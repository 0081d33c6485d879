"""Scoring only the part of a large catalogue that lies near a session."""

import math

import numpy as np
import scipy.sparse
import tensorflow as tf

from nextclick.models.batches import scoring_batch
from nextclick.models.parts import Part, constant, saveable
from nextclick.models.sessions import ranges

BLOCK = 32
ROUNDS = 8
ITEMS_AT_ONCE = 2048
EMPTY = -1e9  # the bias of a slot that holds no item
# Where items cluster poorly the list grows, up to GROWTH times, until it misses at most MISSED of the best items' mass.
GROWTH, MISSED, BEST = 4, 0.003, 20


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
    """The catalogue in clusters, cut into blocks that lie together in memory. A session reads `size` slots or more."""

    def __init__(self, num_items: int, width: int, size: int, **kwargs: object) -> None:
        super().__init__(**kwargs)
        clusters = min(4 * math.isqrt(num_items), num_items)
        blocks = num_items // BLOCK + clusters  # at most; those left over stay empty
        self.fewest = math.ceil(size / BLOCK)
        self.blocks_read = constant(self, "blocks_read", (), np.int64)
        self.centres = constant(self, "centres", (width, clusters))
        self.clusters = constant(self, "clusters", (blocks,), np.int64)
        self.biases = constant(self, "biases", (blocks,))
        self.members = constant(self, "members", (blocks, BLOCK), np.uint32)
        self.vectors = constant(self, "vectors", (blocks, BLOCK, width + 1))

    @property
    def floats_read(self) -> int:
        return int(self.blocks_read.numpy()) * math.prod(self.vectors.shape[1:])

    def fill(self, vectors: np.ndarray, bias: np.ndarray, queries: np.ndarray) -> None:
        """Within a cluster, the items with the highest bias come first. The sample of `queries` sets the length."""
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
        self.blocks_read.assign(self._blocks_needed(vectors, bias, slots[0][np.argsort(order)], queries))

    def _blocks_needed(self, vectors: np.ndarray, bias: np.ndarray, block: np.ndarray, queries: np.ndarray) -> int:
        """`block` is each item's."""
        found, count = np.zeros(self.biases.shape), min(BEST, len(vectors))
        for part in np.array_split(queries, 1 + len(queries) // scoring_batch(len(vectors))):
            logits, best = tf.math.top_k(part @ vectors.T + bias, count)
            turns = np.argsort(np.argsort(-self._promise(part), axis=1), axis=1)
            np.add.at(found, np.take_along_axis(turns, block[best], axis=1), tf.nn.softmax(logits).numpy())
        needed = 1 + int(np.searchsorted(np.cumsum(found), (1 - MISSED) * len(queries)))
        return min(max(needed, self.fewest), GROWTH * self.fewest, len(found))

    def _promise(self, queries: tf.Tensor) -> tf.Tensor:
        """[B, blocks]: the logit of each block's centre, with its highest bias."""
        return tf.gather(tf.matmul(queries, self.centres), self.clusters, axis=1) + self.biases

    def call(self, queries: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """[B, d] -> items and their logits, each [B, M]. An empty slot has a logit of EMPTY."""
        count = tf.cast(self.blocks_read, tf.int32)
        blocks, size = tf.math.top_k(self._promise(queries), count, sorted=False).indices, count * BLOCK
        vectors = tf.reshape(tf.gather(self.vectors.value, blocks), [-1, size, self.vectors.shape[-1]])
        logits = tf.linalg.matvec(vectors, tf.pad(queries, [[0, 0], [0, 1]], constant_values=1.0))
        return tf.cast(tf.reshape(tf.gather(self.members.value, blocks), [-1, size]), tf.int32), logits
