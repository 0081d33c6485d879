"""Sessions of item numbers, stored flat."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse

UNKNOWN = -1


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The concatenation of `arange(start, start + length)` for each pair."""
    return np.arange(lengths.sum()) + np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)


class Rows(NamedTuple):
    """A matrix in CSR form, with a vector of values in each cell."""

    lengths: np.ndarray  # [rows]
    columns: np.ndarray  # [cells]
    values: np.ndarray  # [cells, depth]

    @classmethod
    def join(cls, parts: Sequence["Rows"]) -> "Rows":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


@dataclass(frozen=True)
class Sessions:
    """Sessions, oldest first: `items` holds all their clicks, and `lengths` says where each ends."""

    items: np.ndarray
    lengths: np.ndarray

    @classmethod
    def from_lists(cls, sessions: Sequence[Sequence[int]]) -> "Sessions":
        items = np.array([item for session in sessions for item in session], np.int32)
        return cls(items, np.array([len(session) for session in sessions], np.int64))

    @classmethod
    def join(cls, parts: Sequence["Sessions"]) -> "Sessions":
        parts = [cls.from_lists([]), *parts]
        return cls(np.concatenate([p.items for p in parts]), np.concatenate([p.lengths for p in parts]))

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def owner(self) -> np.ndarray:
        """For each click, the number of its session."""
        return np.repeat(np.arange(len(self), dtype=np.int32), self.lengths)

    def take(self, chosen: np.ndarray) -> "Sessions":
        """The sessions that an index array or a mask picks."""
        lengths = self.lengths[chosen]
        return Sessions(self.items[ranges(self.starts[chosen], lengths)], lengths)

    def known(self) -> "Sessions":
        """The same sessions without their clicks on unknown items."""
        keep = self.items != UNKNOWN
        return Sessions(self.items[keep], np.bincount(self.owner[keep], minlength=len(self)))

    def within(self, num_items: int) -> "Sessions":
        """Without the clicks on items that an earlier, smaller catalogue lacks."""
        return Sessions(np.where(self.items < num_items, self.items, UNKNOWN), self.lengths).known()

    def targets(self, min_prefix: int = 1) -> np.ndarray:
        """Where in `items` the clicks are that have at least `min_prefix` clicks before them."""
        return ranges(self.starts + min_prefix, np.maximum(self.lengths - min_prefix, 0))

    def prefix_lengths(self, targets: np.ndarray) -> np.ndarray:
        return targets - self.starts[self.owner[targets]]

    def incidence(self, num_items: int) -> scipy.sparse.csr_array:
        """BCHRec Eq. 1, transposed: a row per session, with a one for each of its items."""
        known = self.known()
        ones = np.ones(len(known.items), bool)
        return scipy.sparse.csr_array((ones, (known.owner, known.items)), (len(self), num_items)).astype(np.float32)
