"""Which column is which."""

import re
from collections.abc import Callable
from typing import NamedTuple

from nextclick.components.settings import DataSettings
from nextclick.serving.errors import UserError

# For each role, the usual names in tiers: a later tier is tried only if the earlier ones find nothing.
USUAL = {
    "session": ["sessionid session usersession sessid sessionkey visitid gasessionid", "sid visit"],
    "user": [
        "userid visitorid user visitor clientid customerid userpseudoid anonymousid cookieid",
        "uid customer deviceid",
    ],
    "item": ["itemid productid articleid aid skuid", "item product sku article iid asin itemkey productcode stockcode"],
    "time": ["timestamp time ts eventtime eventtimestamp datetime clicktime unixtime", "date eventdate"],
    "order": ["timeframe", "step seq sequence clickorder"],
    "event": ["eventtype event actiontype action behaviortype eventname", "type"],
}
TIME_LIKE = re.compile(r"time|date|stamp|when|zeit|datum|[_ ](at|on|ts)$|(?-i:[a-z]At$)", re.IGNORECASE)


class Columns(NamedTuple):
    """The file's own names. `session` or `user` is set, never both; `date` goes with a `time` that is only of day."""

    item: str
    session: str | None = None
    user: str | None = None
    time: str | None = None
    date: str | None = None
    order: str | None = None
    event: str | None = None

    @property
    def taken(self) -> dict[str, str]:
        return {role: name for role, name in self._asdict().items() if name is not None}


def plain(name: str) -> str:
    """A name without letter case, spaces, punctuation, or RecBole's `:type`."""
    return re.sub(r"[\W_]+", "", re.sub(r":(token|float)(_seq)?\s*$", "", name)).casefold()


def _flag(role: str) -> str:
    return f"--{role}-column"


def header_score(cells: list[str], settings: DataSettings) -> int:
    """How many roles a row would name, if it were the header."""
    found = set(map(plain, cells))
    named = {role: getattr(settings, f"{role}_column") or "" for role in USUAL}
    wanted = {role: {plain(name)} - {""} if not name.isdigit() else set() for role, name in named.items()}
    return sum(bool(found & (wanted[role] | set(" ".join(tiers).split()))) for role, tiers in USUAL.items())


def choose(path: str, names: list[str], settings: DataSettings, kind_of: Callable[[str], str]) -> Columns:
    """`kind_of(column)` says what its values are: `clock`, `time of day` or something else."""
    listing = f"Its columns are: {', '.join(repr(name[:60]) for name in names[:50])}."

    def only(role: str, found: list[str]) -> str | None:
        if len(found) > 1:
            options = " or ".join(map(repr, found))
            raise UserError(f"In {path} the {role} could be {options}. Choose with {_flag(role)}. {listing}")
        return found[0] if found else None

    def find(role: str) -> str | None:
        given = getattr(settings, f"{role}_column")
        if given is None:
            tiers = ([name for name in names if plain(name) in tier.split()] for tier in USUAL[role])
            return only(role, next(filter(None, tiers), []))
        found = [name for name in names if name == given] or [name for name in names if plain(name) == plain(given)]
        if not found and given.isdigit() and 1 <= int(given) <= len(names):
            return names[int(given) - 1]
        if not found and (given.lower() != "none" or role == "item"):
            raise UserError(f"{path} has no column {given!r}. Correct {_flag(role)}. {listing}")
        return only(role, found)

    item = find("item")
    if item is None:
        raise UserError(
            f"{path} has no column with a usual name for the item. Name it with --item-column, or use "
            f"--format sessions for a session a line. {listing}"
        )
    session = None if settings.user_column and not settings.session_column else find("session")
    user = None if session else find("user")
    if not session and not user:
        raise UserError(
            f"{path} has no session or visitor id. Name one with --session-column or --user-column. {listing}"
        )

    others = [name for name in names if name not in (item, session, user) and TIME_LIKE.search(name)]
    time, date = find("time"), None
    if time is None and settings.time_column is None:
        time = only("time", [name for name in others if kind_of(name) == "clock"])
    if time and kind_of(time) == "time of day":
        date = only("time", [name for name in others if name != time and kind_of(name) == "clock"])
        if date is None:
            raise UserError(f"In {path}, {time!r} is a time of day, and no column has the date. {listing}")
    if user and not time:
        raise UserError(f"{path} has visitors but no times, so no sessions can be cut. Use --time-column. {listing}")
    event = find("event") if settings.event_types else None
    if settings.event_types and not event:
        raise UserError(f"{path} has no column of event types. Name it with --event-column. {listing}")
    columns = Columns(item, session, user, time, date, find("order"), event)
    if item in (session, user):
        raise UserError(f"In {path}, {item!r} cannot be both the item and the session. {listing}")
    return columns
