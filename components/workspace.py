"""A run's folder: what lives where, who may write to it, and how a stage's output appears whole or not at all."""

import hashlib
import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout
from pydantic_core import to_jsonable_python

from nextclick.components.summaries import Lineage
from nextclick.serving import versions
from nextclick.serving.errors import UserError

KEPT_OUTPUTS = 3  # of each stage, by when they were last used


def fingerprint(*values: object) -> str:
    text = json.dumps(to_jsonable_python([versions.FORMAT, *values]), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


class Release(NamedTuple):
    """A pushed version, and what was kept of the run that made it."""

    export: Path
    checkpoint: Path
    lineage: Lineage


class Workspace:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.serving, self.report, self.tensorboard = root / "serving", root / "report", root / "tensorboard"
        self.work, self.checkpoints, self.rolled_back = root / "work", root / "checkpoints", root / "rolled-back"
        self.config, self.log = root / "work" / "config.json", root / "nextclick.log"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system lets go of the lock when its process dies, so a killed run leaves none behind."""
        self.work.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.work.resolve() / "lock", blocking=False, is_singleton=True)
        try:
            lock.acquire()
        except Timeout:
            raise UserError(f"Another run is using {self.root}. Wait for it to end, or choose another --out.") from None
        try:
            yield
        finally:
            lock.release()

    def releases(self, under: Path | None = None) -> list[Release]:
        """Newest first. A version that was put there by hand has no history, and is left out."""
        pairs = ((export, self.checkpoints / export.name) for export in versions.numbered(under or self.serving)[::-1])
        return [Release(export, kept, Lineage.read(kept)) for export, kept in pairs if (kept / Lineage.file).exists()]

    def output(self, stage: str, key: str, make: Callable[[Path], None], resumes: bool) -> tuple[Path, bool]:
        """The stage's folder for `key`, and whether it was there already. One that `resumes` keeps its leftovers."""
        done = self.work / stage / key
        reused, partial = done.exists(), done.with_suffix(".partial")
        if not reused:
            for leftover in done.parent.glob("*.partial"):
                if not (resumes and leftover == partial):
                    shutil.rmtree(leftover)
            partial.mkdir(parents=True, exist_ok=True)
            make(partial)
            versions.publish(partial, done)
        done.touch()
        for old in sorted(done.parent.glob("?" * len(key)), key=lambda path: -path.stat().st_mtime_ns)[KEPT_OUTPUTS:]:
            versions.discard(old)
        return done, reused


def write_whole(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    partial.write_bytes(content)
    partial.replace(path)
