"""Times in any usual spelling, to microseconds since 1970 in UTC. DuckDB does the parsing."""

from functools import cache
from typing import NamedTuple

import duckdb
import numpy as np
import pyarrow as pa

from nextclick.serving.errors import UserError

SECOND, DAY = 10**6, 86400 * 10**6
_TIMES = [
    f"{joint}{clock}{zone}"
    for joint in (" ", "T", ", ")
    for clock in ("%H:%M:%S", "%H:%M", "%H:%M:%S.%f", "%I:%M:%S %p", "%I:%M %p", "%I:%M:%S.%f %p", "%H.%M.%S")
    for zone in ("", "%z", " %z", "Z", " UTC", " GMT")
] + [""]
_DATES = {
    "year-first": ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d"],
    "day-first": [f"%d{mark}%m{mark}{year}" for mark in "/.-" for year in ("%y", "%Y")],
    "month-first": [f"%m{mark}%d{mark}{year}" for mark in "/.-" for year in ("%y", "%Y")],
    "named month": [
        f"{weekday}{date}".replace("%b", month)
        for weekday in ("", "%a, ", "%A, ")
        for date in ("%d %b %Y", "%d-%b-%y", "%d-%b-%Y", "%b %d, %Y", "%b %d %Y", "%d/%b/%Y")
        for month in ("%b", "%B")
    ],
}
PATTERNS = {name: [date + time for time in _TIMES for date in dates] for name, dates in _DATES.items()}
PATTERNS["named month"] += ["%d/%b/%Y:%H:%M:%S %z", "%a %b %d %H:%M:%S %Y"]
PATTERNS["compact"] = ["%Y%m%d", "%Y%m%d%H%M%S", "%Y%m%dT%H%M%S", "%Y%m%dT%H%M%SZ"]
UNITS = {"s": SECOND, "ms": 1000, "us": 1}

# A spreadsheet's 1.7E+12 has lost its digits, and is not taken for a time.
_NUMBER = "CASE WHEN length(x) > 13 OR NOT contains(lower(x), 'e') THEN try_cast(replace(x, ',', '.') AS DOUBLE) END"
_EPOCH = (
    "n * CASE WHEN n < 1e8 THEN NULL WHEN n < 1e11 THEN 1e6 WHEN n < 1e14 THEN 1e3 WHEN n < 1e17 THEN 1 ELSE 1e-3 END"
)
_ISO = "CASE WHEN regexp_matches(x, '^[0-9]{4}') THEN epoch_us(try_cast(x AS TIMESTAMPTZ)) END"
_YEARS_1900_TO_2200 = (-2208988800 * SECOND, 7258118400 * SECOND)


@cache
def _engine() -> duckdb.DuckDBPyConnection:
    """In memory, and never downloading an extension."""
    return duckdb.connect(config={"autoinstall_known_extensions": False})


def database() -> duckdb.DuckDBPyConnection:
    """A connection for one thread."""
    return _engine().cursor().execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")


class Clock(NamedTuple):
    """How a column spells its times. A `counter` is a small number that orders clicks but tells no date;
    a `number` is any number, as in an order column.
    """

    kind: str
    patterns: tuple[str, ...] = ()

    @property
    def is_real(self) -> bool:
        return self.kind != "counter"

    def parse(self, values: pa.Array) -> np.ma.MaskedArray:
        """Masked where a value cannot be read."""
        by_pattern = "epoch_us(try_strptime(regexp_replace(x, '(:[0-9]{2}),([0-9])', '\\1.\\2'), $patterns))"
        if self.kind == "year-first":
            expression = f"coalesce({_ISO}, {by_pattern})"
        elif self.patterns:
            expression = by_pattern.replace("(x,", "(lpad(x, 4, '0'),") if self.patterns == ("%m%d",) else by_pattern
        else:
            number = _EPOCH if self.kind == "epoch" else f"n * {(UNITS | {'number': 1000}).get(self.kind, SECOND)}"
            expression = f"try_cast({number} AS BIGINT)"
        with database() as connection:
            connection.register("given", pa.table({"x": values}))
            query = f"SELECT {expression} AS t FROM (SELECT x, {_NUMBER} AS n FROM given)"
            parsed = connection.execute(query, {"patterns": list(self.patterns)} if self.patterns else {}).fetchnumpy()
        return (
            np.ma.asarray(parsed["t"])
            if self.kind == "number"
            else np.ma.masked_outside(parsed["t"], *_YEARS_1900_TO_2200)
        )

    def count(self, values: pa.Array) -> int:
        return int(self.parse(values).count())


def clocks(sample: pa.Array, time_format: str | None = None) -> list[Clock]:
    """The readings that fit most of a sample: none, one, or day-first and month-first if it cannot tell."""
    if time_format in UNITS:
        return [Clock(time_format)]
    if time_format:
        clock = Clock(time_format, tuple(PATTERNS.get(time_format, [time_format])))
        try:
            clock.parse(sample[:1])
        except duckdb.Error as error:
            remedy = "Use day-first, month-first, s, ms, us, or a pattern such as %d/%m/%Y %H:%M."
            raise UserError(f"The time format {time_format!r} is not understood. {remedy}") from error
        return [clock]
    enough = len(sample) / 2
    if Clock("counter").count(sample) + Clock("epoch").count(sample) > enough:
        compact = Clock("compact", tuple(PATTERNS["compact"]))
        if len(sample[len(sample) // 2].as_py()) in (8, 14) and compact.count(sample) > 0.9 * len(sample):
            return [compact]
        return [Clock("epoch" if Clock("epoch").count(sample) > enough else "counter")]
    for kinds in (["year-first"], ["day-first", "month-first"], ["named month"], ["compact"]):
        counts = {clock: clock.count(sample) for clock in (Clock(kind, tuple(PATTERNS[kind])) for kind in kinds)}
        if max(counts.values()) > enough:
            return [clock for clock, count in counts.items() if count == max(counts.values())]
    return []
