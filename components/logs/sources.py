"""A file whose columns and clock are known, as a source of clicks."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nextclick.components.logs import columns, times
from nextclick.components.logs.account import BAD_ID, BAD_ORDER, BAD_TIME, EXAMPLES, Account
from nextclick.components.logs.columns import Columns
from nextclick.components.logs.files import Block
from nextclick.components.logs.formats import HEAD_BYTES, Format, open_format
from nextclick.components.logs.times import Clock
from nextclick.components.settings import MAX_ID_BYTES, DataSettings
from nextclick.serving.errors import UserError

FILE_ROWS = 2**40  # `row` is the file's number times this, plus the line
NO_VISITOR = pa.array(["", "NA", "N/A", "NaN", "nan", "null", "NULL", "None", "\\N", "undefined", "(not set)"])
TMALL = ["userid", "itemid", "catid", "sellerid", "brandid", "timestamp", "actiontype"]
SAMPLE = 300


class Source(Protocol):
    """Clicks are a table of `key` (the session or visitor), `item`, `time`, `row` and perhaps `order`."""

    @property
    def number(self) -> int: ...

    @property
    def traits(self) -> tuple[str, str]:
        """What `key` is, `session` or `user`, and what `time` is: `clock`, `counter` or `row order`."""

    def blocks(self, size: int) -> Iterator[Block]: ...

    def clicks(self, block: Block) -> tuple[pa.Table, Account]: ...

    def __str__(self) -> str: ...


def has_control_character(ids: pa.Array) -> np.ndarray:
    """Such an id cannot be served: tabs separate the ids of a request, and line breaks those of the vocabulary."""
    return _mask(pc.match_substring_regex(ids, r"[\x00-\x1f]"))


def refuse_long_ids(ids: pa.Array, path: str, lines: np.ndarray) -> None:
    too_long = np.flatnonzero(pc.binary_length(ids).to_numpy() > MAX_ID_BYTES)
    if len(too_long):
        where = f"{path}, line {lines[too_long[0]]}"
        raise UserError(f"{where} has an id longer than the limit of {MAX_ID_BYTES} bytes. Is it the right column?")


def _clean(column: pa.Array) -> pa.Array:
    """Without the spaces around a value, nor the quotes that a space after the separator leaves on it."""
    column = pc.fill_null(column, "").cast(pa.string())
    if pc.any(pc.starts_with(column, ' "')).as_py():
        column = pc.replace_substring_regex(column, '^ +"(.*)" *$', r"\1")
    return pc.utf8_trim_whitespace(column)


def _mask(test: pa.Array) -> np.ndarray:
    return test.to_numpy(zero_copy_only=False)


@dataclass(frozen=True)
class Log:
    number: int
    file: Format
    columns: Columns
    clock: Clock | None
    event_types: list[str]

    @property
    def traits(self) -> tuple[str, str]:
        time = "row order" if self.clock is None else "clock" if self.clock.is_real else "counter"
        return "session" if self.columns.session else "user", time

    def __str__(self) -> str:
        taken = ", ".join(f"{role} = {name!r}" for role, name in self.columns.taken.items())
        if self.clock is None:
            return f"Columns: {taken}. There is no time column, so row order is taken as time order."
        return f"Columns: {taken}. Times are read as {self.clock.kind}."

    def blocks(self, size: int) -> Iterator[Block]:
        return self.file.blocks(size)

    def texts(self, block: Block, account: Account) -> tuple[dict[str, pa.Array], np.ndarray]:
        taken = self.columns.taken
        arrays, lines = self.file.read(block, list(taken.values()), account)
        texts = dict(zip(taken, map(_clean, arrays), strict=True))
        if "date" in texts:
            texts["time"] = pc.binary_join_element_wise(texts.pop("date"), texts["time"], " ")
        return texts, lines

    def clicks(self, block: Block) -> tuple[pa.Table, Account]:
        account, path, kind = Account(), self.file.path, self.traits[0]
        texts, lines = self.texts(block, account)
        key, item, keep = texts[kind], texts["item"], np.ones(len(lines), bool)
        account.read += len(lines)

        def drop(reason: str, mask: np.ndarray, shown: pa.Array | None = None) -> None:
            rows = np.flatnonzero(mask & keep)
            keep[rows] = False
            account.drop(reason, len(rows))
            if shown is not None:
                for row in rows[:EXAMPLES]:
                    account.show(path, int(lines[row]), reason, shown[row].as_py())

        no_item = _mask(pc.equal(item, ""))
        drop("empty row", no_item & _mask(pc.equal(key, "")))
        drop(
            "repeated header",
            _mask(pc.and_(pc.equal(item, self.columns.item), pc.equal(key, self.columns.taken[kind]))),
        )
        if self.event_types:
            wanted = pa.array([name.strip().lower() for name in self.event_types])
            drop("other event type", ~_mask(pc.is_in(pc.utf8_lower(texts["event"]), wanted)))
        drop("no item id", no_item, item)
        drop(f"no {'session' if kind == 'session' else 'visitor'} id", _mask(pc.is_in(key, NO_VISITOR)), key)
        drop(BAD_ID, has_control_character(item), item)
        refuse_long_ids(item, path, lines)
        refuse_long_ids(key, path, lines)

        table = {"key": key, "item": item, "row": self.number * FILE_ROWS + lines}
        table["time"] = table["row"]
        for role, clock, reason in (("time", self.clock, BAD_TIME), ("order", Clock("number"), BAD_ORDER)):
            if clock and role in texts:
                parsed = clock.parse(texts[role])
                drop(reason, np.ma.getmaskarray(parsed), texts[role])
                table[role] = parsed.filled(0)
        return pa.table(table).filter(keep), account


def _sample(column: pa.Array) -> pa.Array:
    values = pc.unique(column.filter(pc.not_equal(column, ""))[:100_000])
    return values[:: max(1, len(values) // SAMPLE)]


def _inspect(number: int, file: Format, settings: DataSettings) -> tuple[Log, list[Clock]] | None:
    """The log, and the readings that its first times allow. None if it has no rows."""
    head = next(file.blocks(HEAD_BYTES), None)

    @cache
    def kind_of(name: str) -> str:
        sample = _sample(_clean(file.read(head, [name], Account())[0][0])) if head else []
        if not len(sample):
            return "empty"
        if pc.mean(pc.match_substring_regex(sample, r"^\d\d?:\d\d[\d:.,]*( ?[AaPp][Mm])?$")).as_py() > 0.5:
            return "time of day"
        return "clock" if any(clock.is_real for clock in times.clocks(sample)) else "other"

    log = Log(number, file, columns.choose(file.path, file.names, settings, kind_of), None, settings.event_types)
    if head is None:
        return None
    if log.columns.time is None:
        return log, []
    is_tmall = [columns.plain(name) for name in file.names] == TMALL
    texts = (log.texts(block, Account())[0] for block in file.blocks(HEAD_BYTES))
    has_rows = False
    for text in texts:
        has_rows |= bool(len(_sample(text["item"])))
        if len(sample := _sample(text["time"])):
            break
    else:
        if has_rows:
            raise UserError(f"In {file.path}, {log.columns.time!r} is empty. Name another --time-column, or `none`.")
        return None
    is_tmall &= pc.max(pc.binary_length(sample)).as_py() <= 4
    readings = times.clocks(sample, settings.time_format or ("%m%d" if is_tmall else None))
    if not readings:
        raise UserError(
            f"In {file.path}, {log.columns.time!r} holds {sample[0].as_py()[:60]!r}, which is not read as a time. "
            "Name another --time-column, or give a pattern, as in --set data.time_format='%d/%m/%Y %H:%M'."
        )
    return log, readings


def _day_or_month_first(found: list[tuple[Log, list[Clock]]], size: int) -> str:
    """Reads on until some date allows only one order. All files are taken to agree."""
    settled = {readings[0].kind for _, readings in found if len(readings) == 1} & {"day-first", "month-first"}
    if len(settled) == 1:
        return settled.pop()
    for log, readings in found:
        for block in log.blocks(size) if len(readings) > 1 and not settled else ():
            dates = pc.unique(pc.replace_substring_regex(log.texts(block, Account())[0]["time"], "[ T,].*", ""))
            first, second = (clock.count(dates) for clock in readings)
            if first != second:
                return readings[0 if first > second else 1].kind
    log = next(log for log, readings in found if len(readings) > 1)
    texts, lines = log.texts(next(log.blocks(HEAD_BYTES)), Account())
    row = int(np.argmax(_mask(pc.not_equal(texts["time"], ""))))
    raise UserError(
        f"{log.file.path}, line {lines[row]}: the date {texts['time'][row].as_py()!r} may be day-first or month-first, "
        "and no other date tells. Say which with --set data.time_format=day-first or month-first."
    )


def open_logs(paths: list[str], settings: DataSettings, block_bytes: int) -> list[Source]:
    """Empty files are left out."""
    opened = ((number, open_format(path, settings)) for number, path in enumerate(paths))
    found = [pair for number, file in opened if file and (pair := _inspect(number, file, settings))]
    order = _day_or_month_first(found, block_bytes) if any(len(readings) > 1 for _, readings in found) else None
    logs = [
        replace(log, clock=next((c for c in readings if len(readings) == 1 or c.kind == order), None))
        for log, readings in found
    ]
    for log in logs:
        if (log.traits, bool(log.columns.order)) != (logs[0].traits, bool(logs[0].columns.order)):
            raise UserError(f"The logs do not match. {logs[0].file.path}: {logs[0]} {log.file.path}: {log}")
        if log.traits == ("user", "counter"):
            raise UserError(
                f"In {log.file.path}, the times in {log.columns.time!r} are small numbers of an unknown unit, so no "
                "sessions can be cut. Say which with --set data.time_format=s, ms or us."
            )
    return list(logs)
