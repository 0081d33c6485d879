"""The pipeline, defined once. Every engine runs these stages, in this order.

A stage's folder is named after a fingerprint of its settings and its inputs, so a stage that has not changed is not run
again, and one that was interrupted is. Stages import their frameworks when they run, so a reused one costs nothing.
"""

import time
import uuid
from collections.abc import Callable
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from nextclick.components import console
from nextclick.components.logs.search import LogFile, find_logs
from nextclick.components.summaries import PAGE, Evaluated, Ingested, Lineage
from nextclick.components.workspace import Release, Workspace, fingerprint, write_whole
from nextclick.pipeline import summary
from nextclick.pipeline.config import Config
from nextclick.serving.errors import UserError

Folders = dict[str, Path]


class Run:
    """What the stages of one run may ask about the world."""

    def __init__(self, config: Config, folders: Folders | None = None) -> None:
        self.config, self.workspace, self.folders = config, Workspace(config.out), folders or {}

    @cached_property
    def files(self) -> tuple[list[LogFile], list[LogFile]]:
        config = self.config
        test = find_logs([config.test]) if config.test else []
        logs = [log for log in find_logs(config.logs, config.out) if log not in test]
        if not logs:
            raise UserError("The --test file is the log itself, and a model cannot be tested on what it learned from.")
        return logs, test

    @cached_property
    def data(self) -> str:
        """Once the logs are ingested this is fixed, even if more arrive while the run goes on."""
        if "ingest" in self.folders:
            return Ingested.read(self.folders["ingest"]).fingerprint
        return fingerprint(self.files, self.config.data)

    @cached_property
    def predecessor(self) -> Release | None:
        """The newest pushed model that was made from other data. A rerun on the same data finds the same one."""
        return next((release for release in self.workspace.releases() if release.lineage.data != self.data), None)

    @cached_property
    def lineage(self) -> Lineage:
        holdout = fingerprint(self.folders["ingest"].name, self.config.evaluation)
        return Lineage(data=self.data, model=self.folders["train"].name, holdout=holdout)

    @cached_property
    def rival(self) -> Release | None:
        """The live model, or the one before it if this run's model is itself live."""
        return next(
            (release for release in self.workspace.releases() if release.lineage.model != self.lineage.model), None
        )


def _ingest(run: Run, out: Path) -> None:
    from nextclick.components.ingest import ingest

    live = Ingested.read(run.predecessor.checkpoint) if run.predecessor else None
    ingest(*run.files, run.config.data, run.config.beam, out, live, run.data)


def _validate(run: Run, out: Path) -> None:
    from nextclick.components.validate import validate

    validate(run.folders["ingest"], run.predecessor, out)


def _hypergraph(run: Run, out: Path) -> None:
    from nextclick.components.hypergraph import count_hypergraph

    count_hypergraph(run.folders["ingest"], run.config.model.reads_neighbours, run.config.beam, out)


def _train(run: Run, out: Path) -> None:
    from nextclick.components.train import train

    model, live = run.config.model, run.predecessor if run.config.push.warm_start else None
    logs = run.workspace.tensorboard / f"{model.name}-{out.stem[:8]}"
    train(run.folders["ingest"], run.folders["hypergraph"], model, live, logs, out)


def _evaluate(run: Run, out: Path) -> None:
    from nextclick.components.evaluate import evaluate
    from nextclick.components.report import write_report

    ingested, validated, counted, trained = (
        run.folders[name] for name in ("ingest", "validate", "hypergraph", "train")
    )
    evaluate(ingested, counted, trained, run.config.evaluation, run.lineage, run.rival, out)
    write_report(ingested, validated, out)


def _push(run: Run, out: Path) -> None:
    from nextclick.components.push import push

    push(run.folders, run.config.push, run.workspace, out).write(out)


class Stage(NamedTuple):
    name: str
    needs: tuple[str, ...]
    work: Callable[[Run, Path], None]
    depends_on: Callable[[Run], object]  # besides the folders it needs


STAGES = [
    Stage("ingest", (), _ingest, lambda run: (run.data, run.predecessor and run.predecessor.lineage)),
    Stage("validate", ("ingest",), _validate, lambda run: None),
    Stage("hypergraph", ("ingest",), _hypergraph, lambda run: run.config.model.reads_neighbours),
    Stage("train", ("ingest", "hypergraph"), _train, lambda run: (run.config.model, run.config.push.warm_start)),
    Stage(
        "evaluate",
        ("ingest", "validate", "hypergraph", "train"),
        _evaluate,
        lambda run: (run.config.evaluation, run.rival and run.rival.lineage),
    ),
    Stage("push", ("ingest", "validate", "hypergraph", "train", "evaluate"), _push, lambda run: uuid.uuid4().hex),
]
NAMES = [stage.name for stage in STAGES]


def stages_until(last: str) -> list[Stage]:
    return STAGES[: NAMES.index(last) + 1]


def run_stage(stage: Stage, config: Config, folders: Folders) -> Path:
    """Runs a stage, or finds that it has been run, and says what came of it. Returns its folder."""
    run = Run(config, {name: folders[name] for name in stage.needs})
    with run.workspace.locked():
        console.say(stage.name.title())
        inputs = [folder.name for folder in run.folders.values()]
        key = fingerprint(version("nextclick"), inputs, stage.depends_on(run))
        started = time.perf_counter()
        folder, reused = run.workspace.output(stage.name, key, lambda out: stage.work(run, out), stage.name == "train")
        if stage.name == "evaluate":
            for name in (Evaluated.file, PAGE):
                write_whole(run.workspace.report / name, (folder / name).read_bytes())
        took = "Unchanged, so reused." if reused else f"Done in {time.perf_counter() - started:.1f} s."
        console.say("\n".join(f"  {line}" for line in [*summary.lines(stage.name, folder, run.workspace), took]))
    return folder
