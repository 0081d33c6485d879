"""Item-to-item tables, counted from the sessions of the hypergraph. Beam workers run this."""

from itertools import pairwise

import numpy as np
import scipy.sparse

from nextclick.models.sessions import Rows, Sessions, ranges

# What a cell says about item b in item a's row. All but the last two are per counted click on a.
TABLES = (
    "next",  # b is the very next click
    "later",  # b comes later, weighted by 1 / distance
    "earlier",  # b comes earlier, likewise
    "shared",  # they share a session, weighted by 1 / sqrt(its length)
    "lately",  # the same, with old sessions fading
    "cosine",  # `shared`, divided by the root of both items' clicks
    "votes",  # `shared` undivided, which tells a sure link from a chance one
)
NEIGHBOURS = 128
WINDOW = 20  # clicks further apart are not paired, so a bot's endless session costs no more per click than any other
MAX_ANCHORS = 5000  # only an item's newest clicks are counted, which bounds the work for a very popular one
ANCHORS_AT_ONCE = 10_000  # few enough for the processor's cache, and for `_sort`'s keys to fit 63 bits
FADING = 5.0  # the oldest session counts e^-5 as much as the newest
PRIOR = 3.0  # clicks added to each denominator, so that one chance pair does not make a strong link
NO_ROWS = Rows(np.zeros(0, np.int64), np.zeros(0, np.int32), np.zeros((0, len(TABLES)), np.float16))


def _places_within(groups: np.ndarray) -> np.ndarray:
    """For sorted `groups`: 0, 1, 2... starting again with each group."""
    sizes = np.bincount(groups)
    return np.arange(len(groups)) - np.repeat(np.cumsum(sizes) - sizes, sizes)


def _sort(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted keys and their stable order. Sorting them with their places as low bits beats argsort severalfold."""
    bits = len(keys).bit_length()
    packed = np.sort(keys.astype(np.int64, copy=False) << bits | np.arange(len(keys)))
    return packed >> bits, packed & (2**bits - 1)


def _strongest(rows: np.ndarray, strength: np.ndarray) -> np.ndarray:
    """Which cells are among the NEIGHBOURS strongest of their row. `rows` is sorted."""
    weakness = 2**23 - 1 - (strength.astype(np.float32).view(np.int32) >> 8)  # positive floats sort as their bits do
    _, order = _sort(rows << 23 | weakness)
    keep = np.zeros(len(rows), bool)
    keep[order[_places_within(rows) < NEIGHBOURS]] = True
    return np.flatnonzero(keep & (strength > 0))


def _count(
    sessions: Sessions, anchors: np.ndarray, fades: np.ndarray, clicks: np.ndarray, first: int, end: int
) -> Rows:
    """`anchors` are the clicks to count, on the items from `first` up to `end`."""
    items, count = sessions.items, end - first
    anchor_rows, session = items[anchors].astype(np.int64) - first, sessions.owner[anchors]
    starts, lengths, fade = sessions.starts[session], sessions.lengths[session], fades[session]
    low = np.maximum(anchors - WINDOW, starts)
    widths = np.minimum(anchors + WINDOW + 1, starts + lengths) - low
    others, anchor = ranges(low, widths), np.repeat(np.arange(len(anchors)), widths)

    item_bits = len(clicks).bit_length()
    keys, order = _sort(np.repeat(anchor_rows << item_bits, widths) | items[others])
    bounds = np.flatnonzero(np.diff(keys, prepend=-1, append=-1))
    rows, columns = keys[bounds[:-1]] >> item_bits, keys[bounds[:-1]] & (2**item_bits - 1)

    def summed(weights: np.ndarray, of_pair: np.ndarray) -> np.ndarray:
        """For each cell, the sum of the rows of `weights` that its pairs name."""
        shape = (len(rows), len(weights))
        return scipy.sparse.csr_array((np.ones(len(order)), of_pair[order], bounds), shape) @ weights

    offsets, share = np.arange(-WINDOW, WINDOW + 1), lengths**-0.5
    nearness = 1 / np.maximum(np.abs(offsets), 1)
    by_offset = np.stack([offsets == 1, nearness * (offsets > 0), nearness * (offsets < 0)], axis=1)
    ordered = summed(by_offset, others - np.repeat(anchors - WINDOW, widths))
    together = summed(np.stack([share, share * fade], axis=1), anchor)

    popularity = clicks[columns] + PRIOR
    strength = (ordered[:, 1] + together[:, 0] + 2 * together[:, 1]) / np.sqrt(np.sqrt(popularity))
    kept = _strongest(rows, strength * (columns != rows + first))
    rows, (shared, lately) = rows[kept], together.take(kept, axis=0).T
    counted = (np.bincount(anchor_rows, minlength=count) + PRIOR)[rows]
    values = np.empty((len(kept), len(TABLES)), np.float32)
    values[:, :3] = ordered.take(kept, axis=0) / counted[:, None]
    values[:, 3] = shared / counted
    values[:, 4] = lately / (np.bincount(anchor_rows, fade, count) + PRIOR / FADING)[rows]
    values[:, 5] = shared / counted * np.sqrt((clicks[rows + first] + PRIOR) / popularity[kept])
    values[:, 6] = np.log1p(shared) / 30
    return Rows(np.bincount(rows, minlength=count), columns[kept].astype(np.int32), values.astype(np.float16))


def work_bounds(clicks: np.ndarray, anchors: int) -> np.ndarray:
    """Cuts the items into runs that each take about as long to count as `anchors` clicks."""
    work = np.cumsum(np.clip(clicks, 1, MAX_ANCHORS)) // anchors
    return np.append(np.unique(work, return_index=True)[1], len(clicks))


def neighbour_rows(sessions: Sessions, ages: np.ndarray, clicks: np.ndarray, first: int, end: int) -> Rows:
    """The rows of the items from `first` up to `end`.

    `sessions` holds at least every session with one of those items, oldest first, and no unknown item. `ages` is 1
    for the oldest session of the whole log and 0 for its newest. `clicks` counts each item in the whole log.
    """
    anchors = np.flatnonzero((sessions.items >= first) & (sessions.items < end))[::-1]
    rows, order = _sort(sessions.items[anchors] - first)
    newest = _places_within(rows) < MAX_ANCHORS
    anchors, rows, fades = anchors[order[newest]], rows[newest], np.exp(-FADING * ages)
    bounds = work_bounds(clicks[first:end], ANCHORS_AT_ONCE)
    runs = zip(pairwise(first + bounds), pairwise(np.searchsorted(rows, bounds)), strict=True)
    return Rows.join(
        [_count(sessions, anchors[a:b], fades, clicks, low, high) for (low, high), (a, b) in runs] or [NO_ROWS]
    )


def session_ages(count: int) -> np.ndarray:
    return 1 - np.arange(1, count + 1) / max(count, 1)


def all_neighbour_rows(sessions: Sessions, num_items: int) -> Rows:
    """The whole table at once, for sessions that are already in memory."""
    clicks = np.bincount(sessions.items, minlength=num_items)
    return neighbour_rows(sessions, session_ages(len(sessions)), clicks, 0, num_items)
