"""BCHRec's hypergraph convolution."""

from collections.abc import Callable

import numpy as np
import scipy.sparse
import tensorflow as tf

from nextclick.models.parts import Part, saveable

# The product D⁻¹HB⁻¹Hᵀ is the faster form, but grows with the square of a session's length.
MAX_PRODUCT_GROWTH = 16


def _sparse_tensor(matrix: scipy.sparse.sparray) -> tf.SparseTensor:
    rows = scipy.sparse.csr_array(matrix).sorted_indices().tocoo()
    return tf.SparseTensor(np.stack(rows.coords, 1).astype(np.int64), rows.data.astype(np.float32), rows.shape)


def _multiply(factors: list[tf.SparseTensor], x: tf.Tensor) -> tf.Tensor:
    for factor in reversed(factors):
        # Converted here because a CSR handle captured from outside a traced function loses its shape.
        csr = tf.raw_ops.SparseTensorToCSRSparseMatrix(
            indices=factor.indices, values=factor.values, dense_shape=factor.dense_shape
        )
        x = tf.ensure_shape(tf.raw_ops.SparseMatrixMatMul(a=csr, b=x), [factor.shape[0], x.shape[1]])
    return x


class Hypergraph:
    """D⁻¹HB⁻¹Hᵀ of BCHRec Eq. 3, from an incidence matrix with a row per session."""

    def __init__(self, incidence: scipy.sparse.csr_array) -> None:
        sizes, degrees = incidence.sum(axis=1, dtype=np.float64), incidence.sum(axis=0)
        to_sessions = scipy.sparse.diags_array(1 / np.maximum(sizes, 1)) @ incidence
        to_items = scipy.sparse.diags_array(1 / np.maximum(degrees, 1)) @ incidence.T
        product_is_small = min((sizes**2).sum(), len(degrees) ** 2) <= MAX_PRODUCT_GROWTH * incidence.nnz
        factors = [to_items @ to_sessions] if product_is_small else [to_items, to_sessions]
        self.forward = [_sparse_tensor(factor) for factor in factors]
        self.backward = [_sparse_tensor(factor.T) for factor in reversed(factors)]


@saveable
class HypergraphConvolution(Part):
    """BCHRec Eq. 3 and 4: the mean of the item table and of `depth` rounds of item-session-item averaging."""

    def __init__(self, depth: int, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.depth = depth

    def call(self, table: tf.Tensor, graph: Hypergraph) -> tf.Tensor:
        def average(factors: list[tf.SparseTensor], x: tf.Tensor) -> tf.Tensor:
            layers = [x]
            for _ in range(self.depth):
                layers.append(_multiply(factors, layers[-1]))
            return tf.add_n(layers) / len(layers)

        @tf.custom_gradient
        def convolve(x: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
            return average(graph.forward, x), lambda g: average(graph.backward, tf.ensure_shape(g, x.shape))

        return convolve(table)
