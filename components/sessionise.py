"""From the clicks of some visitors or sessions, in any order, to their sessions."""

import numpy as np
import pyarrow as pa

from nextclick.components.logs.account import Account
from nextclick.components.logs.times import SECOND
from nextclick.components.records import SessionBlock
from nextclick.components.settings import MAX_SESSION_CLICKS, DataSettings
from nextclick.serving.errors import UserError


def click_order(clicks: pa.Table, key: np.ndarray, by_visitor: bool) -> np.ndarray:
    """`clicks` come in row order, which breaks ties. Within a given session an order column outranks the time."""
    times, given = clicks["time"].to_numpy(), [clicks["order"].to_numpy()] if "order" in clicks.column_names else []
    return np.lexsort([*given, times, key] if by_visitor else [times, *given, key])


def sessionise(clicks: pa.Table, by_visitor: bool, settings: DataSettings, account: Account) -> SessionBlock:
    keys, items = (clicks[name].combine_chunks().dictionary_encode() for name in ("key", "item"))
    order = click_order(clicks, keys.indices.to_numpy(), by_visitor)
    key, times, item = (column.to_numpy()[order] for column in (keys.indices, clicks["time"], items.indices))

    is_first = np.diff(key, prepend=-1) != 0
    if by_visitor:
        is_first[1:] |= np.diff(times) > settings.session_gap_minutes * 60 * SECOND
    first = np.flatnonzero(is_first)
    lengths, rows = np.diff(first, append=len(key)), clicks["row"].to_numpy()[order[first]]
    block = SessionBlock(
        items.dictionary, item, lengths, np.minimum.reduceat(times, first), np.maximum.reduceat(times, first), rows
    )
    is_bot = lengths > (settings.bot_clicks or np.inf)
    if len(endless := np.flatnonzero((lengths > MAX_SESSION_CLICKS) & ~is_bot)):
        raise UserError(
            f"The session {keys.dictionary[key[first[endless[0]]]].as_py()!r} is longer than the limit of "
            f"{MAX_SESSION_CLICKS:,} clicks. Check the session column, or drop bots with --set data.bot_clicks=1000."
        )
    if settings.merge_repeats:
        is_new = is_first | (np.diff(item, prepend=-1) != 0)
        account.drop("double click", np.count_nonzero(~is_new))
        block = block.keep_clicks(is_new)
    return without_single_clicks(drop_sessions(block, is_bot, "bot session", account), account)


def drop_sessions(block: SessionBlock, unwanted: np.ndarray, reason: str, account: Account) -> SessionBlock:
    account.drop(reason, block.lengths[unwanted].sum())
    return block.take(~unwanted) if unwanted.any() else block


def without_single_clicks(block: SessionBlock, account: Account) -> SessionBlock:
    return drop_sessions(block, block.lengths < 2, "one-click session", account)
