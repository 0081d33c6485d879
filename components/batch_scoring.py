"""Recommending for every session or visitor in a file, on Beam."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from nextclick.components.beam_jobs import Jobs, Scratch
from nextclick.components.logs.account import Account
from nextclick.components.logs.search import LogFile
from nextclick.components.reading import read_logs
from nextclick.components.sessionise import click_order
from nextclick.components.settings import BeamSettings, DataSettings
from nextclick.serving import contract
from nextclick.serving.runtime import Runtime

SESSIONS_AT_ONCE = 8192
SCHEMA = pa.schema(
    {"session": pa.string(), "rank": pa.int32(), "item": pa.string(), "score": pa.float32(), "fallback": pa.bool_()}
)
_runtime = lru_cache(maxsize=1)(Runtime)  # once per worker


class Filters(NamedTuple):
    k: int
    deny: list[str]
    allow: list[str] | None
    exclude_seen: bool


@dataclass(frozen=True)
class _Scorer:
    export: Path
    filters: Filters
    scratch: Scratch

    def __call__(self, shard: int, clicks: pa.Table, by_visitor: bool, account: Account) -> None:
        """All of a visitor's clicks count as one session, since a campaign wants one list for each."""
        keys = clicks["key"].combine_chunks().dictionary_encode()
        offsets = np.concatenate([[0], np.cumsum(np.bincount(keys.indices))])
        items = clicks["item"].take(click_order(clicks, keys.indices.to_numpy(), by_visitor)).combine_chunks()
        sessions = pa.LargeListArray.from_arrays(offsets, items)
        for start in range(0, len(sessions), SESSIONS_AT_ONCE):
            inputs = contract.request(sessions[start : start + SESSIONS_AT_ONCE].to_pylist(), *self.filters)
            found = _runtime(self.export).run("recommend", inputs)
            rows, slots = np.nonzero(np.arange(found["items"].shape[1]) < found["count"][:, None])
            columns = [
                keys.dictionary.take(start + rows),
                slots + 1,
                found["items"][rows, slots],
                found["scores"][rows, slots],
            ]
            table = pa.table([*columns, found["fallback"][rows]], schema=SCHEMA)
            self.scratch.put(f"scores-{shard:05}-{start:012}", (len(inputs["session"]), table))


def _as_text(table: pa.Table) -> pa.Table:
    """A spreadsheet would run an id that starts like a formula; an apostrophe before it keeps it text."""
    for name in ("session", "item"):
        is_formula = pc.and_not(
            pc.match_substring_regex(table[name], "^[=+@-]"), pc.match_substring_regex(table[name], r"^-\d+$")
        )
        column = pc.if_else(is_formula, pc.binary_join_element_wise("'", table[name], ""), table[name])
        table = table.set_column(SCHEMA.get_field_index(name), name, column)
    return table


def score_file(
    export: Path,
    logs: list[LogFile],
    filters: Filters,
    settings: DataSettings,
    beam_settings: BeamSettings,
    output: Path,
) -> tuple[int, Account]:
    """Writes a row for each session and rank, whole or not at all, and returns the number of sessions."""
    output.parent.mkdir(parents=True, exist_ok=True)
    is_csv, sessions = output.suffix.lower() == ".csv", 0
    with TemporaryDirectory(dir=output.parent, prefix=".") as folder, Jobs(beam_settings, Path(folder)) as jobs:
        _, account = read_logs("log", logs, settings, jobs, _Scorer(export, filters, jobs.scratch))
        partial = Path(folder) / output.name
        with (pa.csv.CSVWriter if is_csv else pa.parquet.ParquetWriter)(str(partial), SCHEMA) as writer:
            for count, table in jobs.scratch.each("scores"):
                writer.write_table(_as_text(table) if is_csv else table)
                sessions += count
        partial.replace(output)
    return sessions, account
