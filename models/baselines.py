"""Models that count and do not learn."""

from typing import Any

import numpy as np
import scipy.sparse
import tensorflow as tf

from nextclick.models.neighbours import TABLES
from nextclick.models.parts import constant, saveable
from nextclick.models.prefixes import Prefixes
from nextclick.models.recommender import Recommender, summed_at
from nextclick.models.sessions import Rows, ranges
from nextclick.models.settings import ModelSettings
from nextclick.models.snapshot import Snapshot
from nextclick.models.sparse_rows import SparseRows

POPULARITY_WEIGHT = 1e-6  # small enough that popularity only orders the items that a baseline leaves level


@saveable
class Popularity(Recommender):
    """The most clicked items. The other baselines add their evidence to this, so their lists are always full."""

    def __init__(self, settings: ModelSettings | dict[str, Any], num_items: int, **sizes: int) -> None:
        super().__init__(settings, num_items, **sizes)
        self.popularity = constant(self, "popularity", (num_items,))

    @classmethod
    def counted(cls, settings: ModelSettings, snapshot: Snapshot, **sizes: int) -> "Popularity":
        model = cls(settings, snapshot.num_items, **sizes)
        # By rank, so that no two items tie: ties count against a model, and would make the baseline too easy to beat.
        model.popularity.assign((1 + np.argsort(np.argsort(snapshot.clicks, kind="stable"))) / snapshot.num_items)
        return model

    def evidence(self, prefixes: Prefixes) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor] | None:
        """Rows, items and amounts to add."""
        return None

    def call(self, prefixes: Prefixes) -> tf.Tensor:
        if (evidence := self.evidence(prefixes)) is None:
            return tf.broadcast_to(self.popularity, [prefixes.size, self.num_items])
        # Larger amounts get a larger nudge, which would otherwise be lost in rounding.
        (rows, items, amounts), nudges = evidence, POPULARITY_WEIGHT * self.popularity
        amounts *= 1 + 100 * tf.gather(nudges, items)
        return summed_at(rows, items, amounts, prefixes.size, self.num_items) + nudges


@saveable
class RecentItems(Popularity):
    """The session's own items, newest first."""

    def evidence(self, prefixes: Prefixes) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        pairs, pair = tf.unique(prefixes.row * self.num_items + prefixes.items)
        newest = tf.math.unsorted_segment_min(prefixes.position, pair, tf.size(pairs))
        return pairs // self.num_items, pairs % self.num_items, 1 / tf.cast(1 + newest, tf.float32)


@saveable
class ItemKnn(Popularity):
    """The items that share most sessions with the last click, by cosine."""

    table = "cosine"

    def __init__(self, settings: ModelSettings | dict[str, Any], num_items: int, cells: int) -> None:
        super().__init__(settings, num_items, cells=cells)
        self.neighbours = SparseRows(num_items, cells, 1)

    @classmethod
    def counted(cls, settings: ModelSettings, snapshot: Snapshot, **sizes: int) -> Popularity:
        rows = snapshot.neighbours
        model = super().counted(settings, snapshot, cells=len(rows.columns))
        model.neighbours.fill(rows._replace(values=rows.values[:, [TABLES.index(cls.table)]]))
        return model

    def evidence(self, prefixes: Prefixes) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        rows, items, cells = self.neighbours(tf.gather(prefixes.clicks, prefixes.last_click))
        return rows, items, self.neighbours.values(cells)[:, 0]


@saveable
class SequentialRules(ItemKnn):
    """The items that have followed the last click, weighted by 1 / distance."""

    table = "later"


def _last_cells(matrix: scipy.sparse.sparray, limit: int) -> Rows:
    rows = scipy.sparse.csr_array(matrix).sorted_indices()
    lengths = np.minimum(np.diff(rows.indptr), limit)
    columns = rows.indices[ranges(rows.indptr[1:] - lengths, lengths)]
    return Rows(lengths, columns, np.zeros((len(columns), 0), np.float16))


@saveable
class SessionKnn(Popularity):
    """V-SKNN: past sessions that hold the prefix's items, the newer clicks counting more, vote for their own items."""

    SESSIONS_PER_ITEM, ITEMS_PER_SESSION, VOTERS = 500, 200, 100

    def __init__(
        self, settings: ModelSettings | dict[str, Any], num_items: int, sessions: int, by_item: int, by_session: int
    ) -> None:
        super().__init__(settings, num_items, sessions=sessions, by_item=by_item, by_session=by_session)
        self.sessions_of = SparseRows(num_items, by_item, 0)
        self.items_of = SparseRows(sessions, by_session, 0)

    @classmethod
    def counted(cls, settings: ModelSettings, snapshot: Snapshot, **sizes: int) -> Popularity:
        incidence = snapshot.incidence
        by_item, by_session = (
            _last_cells(incidence.T, cls.SESSIONS_PER_ITEM),
            _last_cells(incidence, cls.ITEMS_PER_SESSION),
        )
        sizes = {"sessions": incidence.shape[0], "by_item": len(by_item.columns), "by_session": len(by_session.columns)}
        model = super().counted(settings, snapshot, **sizes)
        model.sessions_of.fill(by_item)
        model.items_of.fill(by_session)
        return model

    def evidence(self, prefixes: Prefixes) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        token, session, _ = self.sessions_of(prefixes.items)
        pairs, pair = tf.unique(tf.cast(tf.gather(prefixes.row, token), tf.int64) * 2**31 + tf.cast(session, tf.int64))
        rows, session = tf.cast(pairs // 2**31, tf.int32), tf.cast(pairs % 2**31, tf.int32)
        weights = tf.gather(1 / tf.cast(1 + prefixes.position, tf.float32), token)
        overlap = tf.math.unsorted_segment_sum(
            weights / tf.cast(tf.gather(prefixes.repeats, token), tf.float32), pair, tf.size(pairs)
        )
        nearness = tf.math.unsorted_segment_max(weights, pair, tf.size(pairs))
        # Among equally similar sessions the newer ones vote.
        priority = tf.cast(overlap, tf.float64) + 1e-5 * tf.cast(session, tf.float64) / self.sizes["sessions"]
        padded = tf.RaggedTensor.from_value_rowids(priority, rows, prefixes.size, validate=False).to_tensor()
        cut = tf.math.top_k(tf.pad(padded, [[0, 0], [0, self.VOTERS]]), self.VOTERS).values[:, -1]
        voters = tf.where(priority >= tf.gather(cut, rows))[:, 0]
        voter, items, _ = self.items_of(tf.gather(session, voters))
        voter = tf.gather(voters, voter)
        return tf.gather(rows, voter), items, tf.gather(overlap * nearness, voter)


BASELINES: dict[str, type[Popularity]] = {
    "popularity": Popularity,
    "recent": RecentItems,
    "item-knn": ItemKnn,
    "sequential-rules": SequentialRules,
    "vsknn": SessionKnn,
}
