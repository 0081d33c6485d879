"""Hypergraph: the vocabulary, the sparse incidence tensor and the item-to-item tables, counted on Beam.

Each is counted for two snapshots: `train`, which the measured model sees, and `all`, which the pushed model sees.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse

from nextclick.components.beam_jobs import Jobs, Parcel, Scratch
from nextclick.components.ingest import add_counts
from nextclick.components.records import SessionBlock, part_files, read_part, read_records, write_records
from nextclick.components.settings import BeamSettings
from nextclick.components.summaries import VOCABULARY, Counted, Ingested
from nextclick.models.neighbours import neighbour_rows, work_bounds
from nextclick.models.sessions import Rows, Sessions
from nextclick.models.snapshot import Snapshot
from nextclick.serving.errors import UserError

SNAPSHOTS = {"train": ("train",), "all": ("train", "validation", "holdout")}
BYTES_PER_ANCHOR = 16  # so that a shard of items holds a million clicks at the default block size


@dataclass(frozen=True)
class _Counting:
    """The workers' side. Sessions travel to the shards of their items, which is far less than their pairs would be."""

    scratch: Scratch
    items: dict[str, int]
    bounds: np.ndarray  # shard s holds the items from bounds[s] up to bounds[s + 1]
    quantiles: list[int]

    def incidence(self, name: str) -> list[tuple[int, Parcel]]:
        block, is_train = SessionBlock.read(self.scratch.path(name)), name.startswith("in-train")
        sessions = block.numbered(self.scratch.get("vocabulary")).known()
        matrix = sessions.incidence(self.items["all"]).tocoo()
        tensor = {"indices": np.stack(matrix.coords, 1).astype(np.int64), "values": matrix.data}
        tensor |= {"dense_shape": np.array(matrix.shape, np.int64), "ends": block.ends, "rows": block.rows}
        write_records(self.scratch.path(f"incidence-{name.removeprefix('in-')}.tfrecord"), [tensor])
        self.scratch.put(f"links-{name}", (is_train * np.count_nonzero(matrix.col < self.items["train"]), matrix.nnz))
        shard_of_click = np.searchsorted(self.bounds, sessions.items, side="right") - 1

        def sessions_of(shard: int) -> tuple[np.ndarray, ...]:
            wanted = np.zeros(len(sessions), bool)
            wanted[sessions.owner[shard_of_click == shard]] = True
            taken = sessions.take(wanted)
            return taken.items, taken.lengths, block.ends[wanted], block.rows[wanted], np.full(len(taken), is_train)

        return self.scratch.send(f"sent-{name}", ((n, sessions_of(n)) for n in range(len(self.bounds) - 1)))

    def neighbours(self, group: tuple[int, Iterable[Parcel]]) -> None:
        shard = group[0]
        parts = (self.scratch.get(*parcel) for parcel in group[1])
        items, lengths, ends, rows, is_train = map(np.concatenate, zip(*parts, strict=True))
        order, clicks = np.lexsort((rows, ends)), self.scratch.get("clicks")
        places = np.interp(ends, self.quantiles, np.linspace(0, 1, len(self.quantiles)))
        for name, chosen in (("train", order[is_train[order]]), ("all", order)):
            count = self.items[name]
            sessions = Sessions(items, lengths).take(chosen).within(count)
            ages = np.maximum(1 - places[chosen] / clicks["share"][name], 0)
            found = neighbour_rows(
                sessions, ages, clicks[name][:count], *np.minimum(self.bounds[shard : shard + 2], count)
            )
            # Stored as their bits, since TensorFlow serialises half floats one by one.
            cells = found._replace(values=found.values.view(np.int16))._asdict()
            write_records(self.scratch.path(f"neighbours-{name}-{shard:05}.tfrecord"), [cells])


@dataclass(frozen=True)
class _Items:
    scratch: Scratch

    def count(self, name: str) -> None:
        counts = SessionBlock.read(self.scratch.path(name)).counts().rename_columns(["item", "all"])
        self.scratch.put(
            f"counts-{name}", counts.append_column("train", pc.multiply(counts["all"], int("-train-" in name)))
        )


def _vocabulary(counts: pa.Table, least: int) -> tuple[pa.Table, dict[str, int]]:
    """By clicks and then by id, so that it does not depend on how the work was shared out."""
    counts = counts.filter(pc.greater_equal(counts["all"], least))
    known = pc.greater_equal(counts["train"], least)
    counts = counts.append_column("known", pc.if_else(known, counts["train"], 0))
    items = {"train": pc.sum(known).as_py() or 0, "all": len(counts)}
    if not items["train"]:
        raise UserError(
            f"No item has {least} clicks in the training part. Lower data.min_item_clicks, or use a longer log."
        )
    return counts.sort_by([("known", "descending"), ("item", "ascending")]), items


def count_hypergraph(ingested: Path, with_neighbours: bool, beam_settings: BeamSettings, out: Path) -> None:
    summary = Ingested.read(ingested)
    with Jobs(beam_settings, out) as jobs:
        scratch = jobs.scratch
        names = [jobs.share(path, f"in-{path.stem}") for path in part_files(ingested, *SNAPSHOTS["all"])]
        jobs.run("vocabulary", names, _Items(scratch).count)
        counts, items = _vocabulary(add_counts(scratch.each("counts")), summary.vocabulary_clicks)
        (out / VOCABULARY).write_bytes("".join(f"{item}\n" for item in counts["item"].to_pylist()).encode())
        scratch.put("vocabulary", counts["item"].combine_chunks())

        sizes = [summary.parts[part].sessions for part in SNAPSHOTS["all"]]
        clicks = {name: counts[name].to_numpy() for name in SNAPSHOTS}
        scratch.put("clicks", clicks | {"share": {"train": sizes[0] / sum(sizes), "all": 1.0}})
        bounds = work_bounds(clicks["all"], jobs.block_bytes // BYTES_PER_ANCHOR) if with_neighbours else np.array([0])
        steps = _Counting(scratch, items, bounds, summary.quantiles)
        jobs.run(
            "hypergraph", names, steps.incidence, *([beam.GroupByKey(), steps.neighbours] if with_neighbours else [])
        )
        links = np.sum(list(scratch.each("links")), axis=0).tolist()
        Counted(items=items, links=dict(zip(SNAPSHOTS, links, strict=True))).write(out)


def read_vocabulary(folder: Path) -> list[str]:
    return (folder / VOCABULARY).read_bytes().decode().split("\n")[:-1]


def read_incidence(counted: Path, snapshot: str) -> scipy.sparse.csr_array:
    """A row a session, oldest first."""
    paths = part_files(counted, *(f"incidence-{part}" for part in SNAPSHOTS[snapshot]))
    blocks = [block for path in paths for block in read_records(path)]
    matrix = scipy.sparse.vstack(
        [scipy.sparse.csr_array((b["values"], tuple(b["indices"].T)), tuple(b["dense_shape"])) for b in blocks]
    )
    order = np.lexsort([np.concatenate([block[name] for block in blocks]) for name in ("rows", "ends")])
    return matrix[order][:, : Counted.read(counted).items[snapshot]]


def read_snapshot(ingested: Path, counted: Path, snapshot: str) -> tuple[Snapshot, list[str]]:
    """The snapshot, and its items' ids."""
    ids = read_vocabulary(counted)[: Counted.read(counted).items[snapshot]]
    sessions = read_part(ingested, *SNAPSHOTS[snapshot]).numbered(pa.array(ids, pa.string())).known()

    def neighbours() -> Rows:
        paths = part_files(counted, f"neighbours-{snapshot}")
        rows = Rows.join([Rows(**block) for path in paths for block in read_records(path)])
        return rows._replace(values=rows.values.view(np.float16))

    return Snapshot(sessions, len(ids), lambda: read_incidence(counted, snapshot), neighbours), ids
