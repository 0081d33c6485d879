"""The data that one model is fitted to."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse

from nextclick.models.neighbours import all_neighbour_rows, session_ages
from nextclick.models.sessions import Rows, Sessions


@dataclass(frozen=True)
class Snapshot:
    """The sessions up to some moment, without unknown items. What the Beam stage has not counted is counted here."""

    sessions: Sessions
    num_items: int
    read_incidence: Callable[[], scipy.sparse.csr_array] | None = None
    read_neighbours: Callable[[], Rows] | None = None

    @cached_property
    def incidence(self) -> scipy.sparse.csr_array:
        return self.read_incidence() if self.read_incidence else self.sessions.incidence(self.num_items)

    @cached_property
    def neighbours(self) -> Rows:
        return self.read_neighbours() if self.read_neighbours else all_neighbour_rows(self.sessions, self.num_items)

    @cached_property
    def clicks(self) -> np.ndarray:
        return np.bincount(self.sessions.items, minlength=self.num_items)

    @cached_property
    def trending(self) -> np.ndarray:
        """Each item's clicks, fading so that the newest tenth of the sessions holds about two thirds of the weight."""
        ages = session_ages(len(self.sessions))[self.sessions.owner]
        return np.bincount(self.sessions.items, np.exp(-10 * ages), self.num_items)

    def thinned(self, share: float, seed: int) -> "Snapshot":
        """A random share of the sessions. With the same seed, a later snapshot keeps the same old ones."""
        if share == 1:
            return self
        return Snapshot(
            self.sessions.take(np.random.default_rng(seed).random(len(self.sessions)) < share), self.num_items
        )
