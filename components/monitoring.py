"""Following training: a progress bar, TensorBoard's logs, and a checkpoint after each epoch."""

import io
import json
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorboard.plugins import projector
from tensorboard.plugins.hparams import api as hparams

from nextclick.components import console
from nextclick.components.workspace import write_whole
from nextclick.models.settings import ModelSettings
from nextclick.models.training import Progress, Watcher
from nextclick.serving.versions import FORMAT, check_format

PROJECTED_ITEMS = 10_000  # the projector draws no more


class Narrator(Watcher):
    """A progress bar, and a line for each epoch."""

    def start(self, phase: str, steps: int, resume: bool = True) -> Progress:
        self.phase, self.bar = phase, console.progress_bar(phase, steps)
        return Progress()

    def advance(self, steps: int) -> None:
        self.bar.update(steps)

    def epoch_done(self, progress: Progress) -> None:
        if "loss/total" in (row := progress.history[-1]):
            self.bar.clear()
            checked = f", validation P@20 {row['P@20']:.2f}, MRR@20 {row['MRR@20']:.2f}" if "P@20" in row else ""
            speed = f"{row['examples_per_second']:,.0f} examples/s"
            console.say(f"  {self.phase} epoch {row['epoch']:.0f}: loss {row['loss/total']:.3f}, {speed}{checked}")

    def finish(self) -> None:
        self.bar.close()


class Monitor(Narrator):
    def __init__(self, settings: ModelSettings, checkpoints: Path, logs: Path) -> None:
        self.checkpoints, self.logs = checkpoints, logs
        self.history: dict[str, list[dict[str, float]]] = {}
        self.writer = tf.summary.create_file_writer(str(logs))
        with self.writer.as_default():
            hparams.hparams(settings.model_dump(), trial_id=logs.name)

    def start(self, phase: str, steps: int, resume: bool = True) -> Progress:
        fresh = super().start(phase, steps)
        self.path = self.checkpoints / f"{phase}.npz" if resume else None
        if self.path is None or not self.path.exists():
            return fresh
        with np.load(self.path) as saved:
            about = json.loads(str(saved["about"]))
            check_format(about["format"], self.path)
            arrays = [saved[f"arr_{number}"] for number in range(len(saved) - 1)]
        self.history[phase] = about["history"]
        console.say(f"  Resuming `{phase}` after epoch {len(about['history'])}.")
        return Progress(about["history"], arrays[: about["variables"]], arrays[about["variables"] :])

    def epoch_done(self, progress: Progress) -> None:
        self.history[self.phase], row = progress.history, progress.history[-1]
        if self.path:
            about = {"format": FORMAT, "history": progress.history, "variables": len(progress.variables)}
            np.savez(buffer := io.BytesIO(), *progress.variables, *progress.best, about=json.dumps(about))
            write_whole(self.path, buffer.getvalue())
        with self.writer.as_default(step=int(row["epoch"])):
            for name in row.keys() - {"epoch"}:
                tf.summary.scalar(f"{self.phase}/{'validation/' * ('@' in name)}{name}", row[name])
        self.writer.flush()
        super().epoch_done(progress)

    def project(self, vectors: np.ndarray, ids: list[str]) -> None:
        """The vocabulary starts with the most clicked items, and those are the ones shown."""
        np.savetxt(self.logs / "vectors.tsv", vectors[:PROJECTED_ITEMS], "%.4f", "\t")
        (self.logs / "ids.tsv").write_text("".join(f"{item}\n" for item in ids[:PROJECTED_ITEMS]), encoding="utf-8")
        config = projector.ProjectorConfig()
        config.embeddings.add(tensor_name="items", tensor_path="vectors.tsv", metadata_path="ids.tsv")
        projector.visualize_embeddings(str(self.logs), config)
