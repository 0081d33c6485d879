"""Train: fit a model to the training part, export it to be measured, bring it up to date, and export that."""

import shutil
import time
from pathlib import Path

import keras
import pyarrow as pa

from nextclick.components import console
from nextclick.components.hypergraph import read_snapshot, read_vocabulary
from nextclick.components.monitoring import Monitor
from nextclick.components.records import places_in, read_part
from nextclick.components.summaries import CHECKPOINT, FINAL, MEASURED, Ingested, Trained
from nextclick.components.workspace import Release
from nextclick.models import fitting
from nextclick.models.recommender import Recommender
from nextclick.models.settings import ModelSettings
from nextclick.models.snapshot import Snapshot
from nextclick.serving.errors import UserError
from nextclick.serving.export import export
from nextclick.serving.signatures import Signatures
from nextclick.serving.versions import Description, describe


def _start_from(live: Release | None, settings: ModelSettings, ingested: Path, ids: pa.Array) -> fitting.Start | None:
    """A warm start needs the same settings, and held-out sessions that the live model has not seen."""
    new_after = Ingested.read(ingested).new_after
    if live is None or new_after is None or not settings.learns:
        return None
    if ModelSettings.model_validate(describe(live.export).settings) != settings:
        console.say("  The live model has other settings, so this one starts from scratch.")
        return None
    console.say(f"  Going on from version {live.export.name}, with its item vectors matched by id.")
    old_rows = places_in(pa.array(read_vocabulary(live.checkpoint), pa.string()), ids)
    new_sessions = int((read_part(ingested, "train").ends > new_after).sum())
    return fitting.Start(keras.saving.load_model(live.checkpoint / CHECKPOINT), old_rows, new_sessions)


def export_model(
    model: Recommender, snapshot: Snapshot, ids: list[str], period: tuple[str, str] | None, folder: Path
) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    description = Description(
        settings=model.settings.model_dump(), items=len(ids), batch_size=model.batch_size, period=period
    )
    sample = [ids[start : 2 * start + 1] for start in range(min(len(ids), 8))]
    export(Signatures(model, ids, snapshot.trending), description, sample, folder)


def train(ingested: Path, counted: Path, settings: ModelSettings, live: Release | None, logs: Path, out: Path) -> None:
    """Goes on from the checkpoints in `out`, if an earlier attempt left any."""
    summary, monitor = Ingested.read(ingested), Monitor(settings, out / "epochs", logs)
    snapshot, ids = read_snapshot(ingested, counted, "train")
    vocabulary = pa.array(ids, pa.string())
    validation, holdout = (read_part(ingested, part).numbered(vocabulary).known() for part in ("validation", "holdout"))
    start = _start_from(live, settings, ingested, vocabulary)
    held_out = len(validation) + len(holdout)
    warm, seconds = start is not None, -time.perf_counter()
    try:
        fitted = fitting.fit(settings, snapshot, validation, monitor, start)
        model = fitted.model
        seconds += time.perf_counter()
        if len(holdout):
            export_model(model, snapshot, ids, summary.period, out / MEASURED)
        if held_out:
            snapshot, ids = read_snapshot(ingested, counted, "all")
            seconds -= time.perf_counter()
            fitting.teach_reranker(fitted, validation, holdout, monitor)
            model = fitting.update(fitted, snapshot, held_out, monitor)
            seconds += time.perf_counter()
    except FloatingPointError as error:
        raise UserError(str(error)) from error
    export_model(model, snapshot, ids, summary.period, out / FINAL)
    model.save(out / CHECKPOINT)
    if settings.learns:
        monitor.project(fitting.network_of(model).catalogue.numpy(), ids)
    Trained(history=monitor.history, seconds=seconds, warm=warm).write(out)
    shutil.rmtree(monitor.checkpoints, ignore_errors=True)
