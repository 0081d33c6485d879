"""Ingest: click logs to sessions in TFRecords, split by time."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nextclick.components import split
from nextclick.components.beam_jobs import Jobs, Scratch
from nextclick.components.logs.account import Account
from nextclick.components.logs.search import LogFile
from nextclick.components.logs.sources import Source
from nextclick.components.reading import read_logs
from nextclick.components.records import PARTS
from nextclick.components.sessionise import drop_sessions, sessionise, without_single_clicks
from nextclick.components.settings import MAX_ITEMS, BeamSettings, DataSettings
from nextclick.components.summaries import Ingested, PartSize
from nextclick.serving.errors import UserError

PAPERS_ITEM_CLICKS = 5


def add_counts(tables: Iterable[pa.Table]) -> pa.Table:
    """Sums tables of counts by `item`, holding no more than two at a time."""
    total = None
    for table in tables:
        names = [name for name in table.column_names if name != "item"]
        both = table if total is None else pa.concat_tables([total, table])
        total = both.group_by("item").aggregate([(name, "sum") for name in names])
        total = total.select(["item", *(f"{name}_sum" for name in names)]).rename_columns(["item", *names])
        refuse_large_catalogue(len(total))
    return total


def refuse_large_catalogue(items: int) -> None:
    if items > MAX_ITEMS:
        raise UserError(f"The log has more than the limit of {MAX_ITEMS:,} different items. Check --item-column.")


@dataclass(frozen=True)
class _Sessions:
    """The workers' side of the first job: each shard's sessions, and what the driver needs to filter and split them."""

    name: str
    scratch: Scratch
    settings: DataSettings

    def __call__(self, shard: int, clicks: pa.Table, by_visitor: bool, account: Account) -> None:
        block = sessionise(clicks, by_visitor, self.settings, account)
        refuse_large_catalogue(len(block.ids))
        self.scratch.put(f"{self.name}-sessions-{shard:05}", block)
        self.scratch.put(f"{self.name}-counts-{shard}", block.counts())
        newest = int(block.ends.max(initial=-split.NEVER))
        self.scratch.put(
            f"{self.name}-sample-{shard}", (split.sample(split.moments(block)), len(block.lengths), newest)
        )


@dataclass(frozen=True)
class _Parts:
    """The workers' side of the second job: each shard's sessions, filtered and split."""

    scratch: Scratch
    split: split.Split
    filters_held_out: bool

    def write(self, name: str) -> None:
        block, account = self.scratch.get(name), Account()
        if name.startswith("test"):
            parts = np.full(len(block.lengths), PARTS.index("test"))
        else:
            block = drop_sessions(block, block.ends < self.split.oldest, "older than the window", account)
            keep = pc.is_in(block.ids, self.scratch.get("common")).to_numpy(zero_copy_only=False)[block.clicks]
            if not self.filters_held_out:  # a rare target is a miss, not a row to hide
                keep |= np.repeat(self.split.part_of(block) >= PARTS.index("holdout"), block.lengths)
            account.drop("rare item", np.count_nonzero(~keep))
            block = without_single_clicks(block.keep_clicks(keep), account)
            parts = self.split.part_of(block)
        sizes = {}
        for number, part in enumerate(PARTS):
            if (chosen := parts == number).any():
                taken = block.take(chosen).in_time_order()
                taken.write(self.scratch.path(f"{part}-{name[-5:]}.tfrecord"))
                sizes[part] = (len(taken.lengths), len(taken.clicks))
        self.scratch.put(f"{name.split('-')[0]}-account-split-{name}", account)
        self.scratch.put(f"sizes-{name}", sizes)


def _read(name: str, logs: list[LogFile], settings: DataSettings, jobs: Jobs) -> list[Source]:
    sources, account = read_logs(name, logs, settings, jobs, _Sessions(name, jobs.scratch, settings))
    if not account.kept:
        raise _nothing_left(account)
    return sources


def _nothing_left(account: Account) -> UserError:
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in account.dropped.items())
    return UserError(
        f"Nothing is left to learn from after filtering {account.read:,} rows ({reasons}). A session needs two clicks "
        "on items that are not rare: check the columns and data.event_types, lower data.min_item_clicks, or use a "
        "longer log."
    )


def _date(time: int) -> str:
    return (datetime.fromtimestamp(0, UTC) + timedelta(microseconds=time)).isoformat(timespec="seconds")


def ingest(
    logs: list[LogFile],
    test: list[LogFile],
    settings: DataSettings,
    beam_settings: BeamSettings,
    out: Path,
    live: Ingested | None = None,
    fingerprint: str = "",
) -> None:
    """`live` is what the live model was made from. Sessions that are held out will be newer than that, if any are."""
    with Jobs(beam_settings, out) as jobs:
        scratch = jobs.scratch
        sources = _read("log", logs, settings, jobs)
        time = sources[0].traits[1]
        if time != "clock" and (settings.window_days or settings.protocol == "papers"):
            raise UserError("data.window_days and data.protocol=papers need dates. Name a column with --time-column.")
        if test and settings.protocol == "papers":
            raise UserError("data.protocol=papers makes its own test part from the last week. Leave out --test.")
        if test:
            _read("test", test, settings, jobs)

        sampled, sessions, latest = np.zeros(0, split.MOMENT), 0, -split.NEVER
        for moments, count, newest in scratch.each("log-sample"):
            sampled, sessions, latest = split.sample(np.append(sampled, moments)), sessions + count, max(latest, newest)
        paths = [log.path for log in logs]
        # Row numbers tell what is new only while the logs keep their places.
        comparable = live and live.time == time and (time == "clock" or paths[: len(live.files)] == live.files)
        cuts = split.choose(
            sampled, sessions, latest, settings, time == "clock", live.newest if live and comparable else None
        )

        counts = add_counts(scratch.each("log-counts"))
        least = PAPERS_ITEM_CLICKS if settings.protocol == "papers" else settings.vocabulary_clicks
        scratch.put("common", counts["item"].filter(pc.greater_equal(counts["clicks"], least)).combine_chunks())
        parts = _Parts(scratch, cuts, settings.protocol == "papers")
        jobs.run("split", scratch.names("log-sessions") + scratch.names("test-sessions"), parts.write)

        sizes = {part: PartSize() for part in PARTS}
        for shard in scratch.each("sizes"):
            for part, (count, clicks) in shard.items():
                sizes[part] = PartSize(sessions=sizes[part].sessions + count, clicks=sizes[part].clicks + clicks)
        account = Account.total(scratch.each("log-account"))
        if not sizes["train"].sessions and sizes["test"].sessions and not test:
            raise UserError(
                "The log is no longer than the week that data.protocol=papers holds out. Use data.protocol=shop."
            )
        if not sizes["train"].sessions:
            raise _nothing_left(account)
        Ingested(
            fingerprint=fingerprint,
            files=paths,
            notes=list(dict.fromkeys(map(str, sources))),
            account=account,
            test_account=Account.total(scratch.each("test-account")) if test else None,
            parts=sizes,
            time=time,
            period=(_date(cuts.quantiles[0]), _date(cuts.newest)) if time == "clock" else None,
            newest=cuts.newest,
            quantiles=cuts.quantiles,
            new_after=live.newest if live and cuts.continues else None,
            vocabulary_clicks=settings.vocabulary_clicks,
        ).write(out)
