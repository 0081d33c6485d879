"""Item-to-item tables, counted from the sessions of the hypergraph. NumPy only, so that Beam workers can run it."""

import numpy as np

from nextclick.models.sessions import UNKNOWN, Rows, Sessions, ranges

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
FADING = 5.0  # the oldest session counts e^-5 as much as the newest
PRIOR = 3.0  # clicks added to each denominator, so that one chance pair does not make a strong link


def _places_within(groups: np.ndarray) -> np.ndarray:
    """For sorted `groups`: 0, 1, 2... starting again with each group."""
    sizes = np.bincount(groups)
    return np.arange(len(groups)) - (np.cumsum(sizes) - sizes)[groups]


def neighbour_rows(sessions: Sessions, ages: np.ndarray, clicks: np.ndarray, first: int, end: int) -> Rows:
    """The rows of the items from `first` up to `end`.

    `sessions` holds at least every session with one of those items, oldest first; `ages` is 1 for the oldest session
    of the whole log and 0 for its newest; `clicks` counts each item of the catalogue in the whole log.
    """
    items, count, num_items = sessions.items, end - first, len(clicks)
    assert UNKNOWN not in items
    anchors = np.flatnonzero((items >= first) & (items < end))[::-1]
    anchors = anchors[np.argsort(items[anchors], kind="stable")]
    anchors = anchors[_places_within(items[anchors] - first) < MAX_ANCHORS]
    anchor_rows, session = items[anchors] - first, sessions.owner[anchors]
    starts, lengths = sessions.starts[session], sessions.lengths[session]
    low = np.maximum(anchors - WINDOW, starts)
    widths = np.minimum(anchors + WINDOW + 1, starts + lengths) - low

    others = ranges(low, widths)
    distance = others - np.repeat(anchors - WINDOW, widths)  # offset by WINDOW, to index `by_distance`
    cells, cell = np.unique(
        np.repeat(anchor_rows.astype(np.int64) * num_items, widths) + items[others], return_inverse=True
    )
    rows, columns = np.divmod(cells, num_items)

    offsets = np.arange(-WINDOW, WINDOW + 1)
    nearness = 1 / np.maximum(np.abs(offsets), 1)
    by_distance = [offsets == 1, nearness * (offsets > 0), nearness * (offsets < 0)]
    share, fade = lengths**-0.5, np.exp(-FADING * ages[session])
    sums = [np.bincount(cell, weights[distance], len(cells)) for weights in by_distance]
    sums += [np.bincount(cell, np.repeat(weights, widths), len(cells)) for weights in (share, share * fade)]

    counted = np.bincount(anchor_rows, minlength=count) + PRIOR
    faded = np.bincount(anchor_rows, fade, count) + PRIOR / FADING
    strength = (sums[1] + sums[3] + 2 * sums[4]) * (clicks[columns] + PRIOR) ** -0.25
    strength[columns == rows + first] = 0
    kept = np.flatnonzero(strength)
    crowded = np.bincount(rows[kept], minlength=count)[rows[kept]] > NEIGHBOURS
    contested = kept[crowded]
    contested = contested[np.lexsort((-strength[contested], rows[contested]))]
    kept = np.sort(np.concatenate([kept[~crowded], contested[_places_within(rows[contested]) < NEIGHBOURS]]))

    rows, columns, sums = rows[kept], columns[kept], [total[kept] for total in sums]
    values = [total / counted[rows] for total in sums[:4]] + [sums[4] / faded[rows]]
    values += [values[3] * np.sqrt((clicks[rows + first] + PRIOR) / (clicks[columns] + PRIOR)), np.log1p(sums[3]) / 30]
    return Rows(np.bincount(rows, minlength=count), columns.astype(np.int32), np.stack(values, 1).astype(np.float16))


def session_ages(count: int) -> np.ndarray:
    return 1 - np.arange(1, count + 1) / max(count, 1)


def all_neighbour_rows(sessions: Sessions, num_items: int) -> Rows:
    """The whole table at once, for sessions that are already in memory."""
    clicks = np.bincount(sessions.items, minlength=num_items)
    return neighbour_rows(sessions, session_ages(len(sessions)), clicks, 0, num_items)
