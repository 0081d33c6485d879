"""Where in time the log is cut into its parts."""

from typing import NamedTuple

import numpy as np

from nextclick.components.logs.times import DAY
from nextclick.components.records import SessionBlock
from nextclick.components.settings import DataSettings

SAMPLE = 200_000
MOMENT = np.dtype(
    [("end", np.int64), ("row", np.int64)]
)  # the row settles ties, so a log with coarse times still splits
NEVER = np.iinfo(np.int64).max
# With a live model, held-out sessions must be new to it. They take at most these shares of the new ones.
NEW_VALIDATION, NEW_HOLDOUT, MIN_NEW_SESSIONS = 0.3, 0.25, 40


def moments(block: SessionBlock) -> np.ndarray:
    return np.rec.fromarrays([block.ends, block.rows], MOMENT).view(np.ndarray)


def sample(moments: np.ndarray) -> np.ndarray:
    """At most SAMPLE of them. They are chosen by a hash, so sampling the shards' samples samples the whole."""
    if len(moments) <= SAMPLE:
        return moments
    mixed = moments["row"].astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    return moments[np.argpartition(mixed, SAMPLE)[:SAMPLE]]


class Split(NamedTuple):
    oldest: int  # sessions that end before this are outside the window
    newest: int  # the end of the log, but for stray dates far beyond it
    cuts: np.ndarray  # the first moments of the validation, holdout and test parts
    quantiles: list[int]  # of the ends of the sessions before the test part
    continues: bool  # all held-out sessions are newer than the live model

    def part_of(self, block: SessionBlock) -> np.ndarray:
        after = [(block.ends > end) | ((block.ends == end) & (block.rows >= row)) for end, row in self.cuts.tolist()]
        return np.sum(after, axis=0)


def choose(
    sampled: np.ndarray, sessions: int, latest: int, settings: DataSettings, has_clock: bool, seen_until: int | None
) -> Split:
    """Parts are shares of the sessions, not spans of time, so that three hours split as well as a year."""
    per_sample = sessions / len(sampled)
    sampled = sampled[np.lexsort((sampled["row"], sampled["end"]))]
    ends = sampled["end"]
    low, high = ends[[len(ends) // 100, -1 - len(ends) // 100]].tolist()
    believable = high + (high - low) + DAY
    newest = int(ends[ends <= believable][-1]) if has_clock and latest > believable else latest
    oldest = newest - int(settings.window_days * DAY) if settings.window_days else -NEVER
    test_from = newest - 7 * DAY + 1 if settings.protocol == "papers" else NEVER
    sampled = sampled[(ends >= oldest) & (ends < test_from)]

    count = len(sampled)
    validation, holdout = int(count * settings.validation_share), int(count * settings.holdout_share)
    new = 0 if seen_until is None else int(np.count_nonzero(sampled["end"] > seen_until))
    continues = new * per_sample >= MIN_NEW_SESSIONS
    if continues:
        validation, holdout = min(validation, int(new * NEW_VALIDATION)), min(holdout, int(new * NEW_HOLDOUT))
    bounds = np.append(sampled, np.array([(test_from, -1)], MOMENT))
    cuts = bounds[[count - holdout - validation, count - holdout, count]]
    quantiles = sampled["end"][np.linspace(0, count - 1, 201).astype(int)].tolist() if count else []
    return Split(oldest, newest, cuts, quantiles, continues)
