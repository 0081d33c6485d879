"""The Beam job that reads logs, and hands each shard of visitors or sessions to a function. It moves Arrow tables."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import apache_beam as beam
import numpy as np
import pandas as pd
import pyarrow as pa

from nextclick.components.beam_jobs import Jobs, Parcel, Scratch
from nextclick.components.logs.account import BROKEN, Account
from nextclick.components.logs.files import Block, is_gzip
from nextclick.components.logs.search import LogFile
from nextclick.components.logs.session_files import SessionFile
from nextclick.components.logs.sources import Source, open_logs
from nextclick.components.settings import DataSettings
from nextclick.serving.errors import UserError

BROKEN_SHARE, BROKEN_ALWAYS_ALLOWED = 0.01, 3
BLOCKS_PER_SHARD, MAX_SHARDS = 4, 10_000
COMPRESSION = 5  # a guess, which only sizes the shards

# Takes a shard's number, its clicks in row order, whether their keys are visitors, and the account to drop them in.
Handler = Callable[[int, pa.Table, bool, Account], None]


def by_shard(clicks: pa.Table, shards: int) -> list[tuple[int, pa.Table]]:
    """Splits clicks so that those with the same key always go to the same shard."""
    keys = clicks["key"].combine_chunks().dictionary_encode()
    hashes = pd.util.hash_array(keys.dictionary.to_numpy(zero_copy_only=False), categorize=False)
    shard = (hashes % shards).astype(np.uint16)[keys.indices.to_numpy()]
    order, sizes = np.argsort(shard, kind="stable"), np.bincount(shard, minlength=shards)
    return [(n, clicks.take(rows)) for n, rows in enumerate(np.split(order, np.cumsum(sizes)[:-1])) if len(rows)]


@dataclass(frozen=True)
class _Steps:
    name: str
    scratch: Scratch
    block_bytes: int
    shards: int
    by_visitor: bool
    handle: Handler

    def cut(self, source: Source | None) -> Iterator[tuple[Source, Block]]:
        if source is not None:
            yield from ((source, block) for block in source.blocks(self.block_bytes))

    def parse(self, work: tuple[Source, Block]) -> list[tuple[int, Parcel]]:
        source, block = work
        clicks, account = source.clicks(block)
        self.scratch.put(f"{self.name}-account-{source.number}-{block.line}", account)
        return self.scratch.send(f"{self.name}-clicks-{source.number}-{block.line}", by_shard(clicks, self.shards))

    def gather(self, group: tuple[int, Iterable[Parcel]]) -> None:
        shard, account = group[0], Account()
        tables = (self.scratch.get(*parcel) for parcel in group[1])
        clicks = pa.concat_tables(sorted(tables, key=lambda table: table["row"][0].as_py()))
        self.handle(shard, clicks, self.by_visitor, account)
        self.scratch.put(f"{self.name}-account-shard-{shard}", account)


def read_logs(
    name: str, logs: list[LogFile], settings: DataSettings, jobs: Jobs, handle: Handler
) -> tuple[list[Source], Account]:
    """Refuses logs that are empty, or that have more than a few broken rows."""
    paths, block_bytes = [log.path for log in logs], jobs.block_bytes
    sources: list[Source] = (
        [SessionFile(number, path) for number, path in enumerate(paths)]
        if settings.format == "sessions"
        else open_logs(paths, settings, block_bytes)
    )
    if sources:
        size = sum(log.size * (COMPRESSION if is_gzip(log.path) or log.path.endswith("parquet") else 1) for log in logs)
        shards = min(max(1, math.ceil(size / (BLOCKS_PER_SHARD * block_bytes))), MAX_SHARDS)
        steps = _Steps(name, jobs.scratch, block_bytes, shards, sources[0].traits[0] == "user", handle)
        # Dask's runner keeps as many tasks as there are first elements, so one large file is padded with empty ones.
        first = [*sources, *[None] * (shards - len(sources))]
        jobs.run(name, first, steps.cut, beam.Reshuffle(), steps.parse, beam.GroupByKey(), steps.gather)
    account = Account.total(jobs.scratch.each(f"{name}-account"))
    if account.read == account.dropped.get("empty row", 0):
        raise UserError(f"{', '.join(paths[:3])} is empty: it holds no clicks. Check that the export finished.")
    if account.broken > max(BROKEN_ALWAYS_ALLOWED, BROKEN_SHARE * account.read):
        shown = "".join(f"\n  {row}" for row in account.examples if row.reason in BROKEN)
        raise UserError(
            f"{account.broken:,} of {account.read:,} rows are broken, and more than {BROKEN_SHARE:.0%} stops the run. "
            f"Mend them, or check the column options and data.time_format.{shown}"
        )
    return sources, account
