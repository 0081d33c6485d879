"""The folder of numbered versions that servers watch, and the description inside each. Imports no framework."""

import os
import shutil
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from nextclick.serving.errors import UserError

FORMAT = 1  # of prepared data, checkpoints and exports
DESCRIPTION = "assets.extra/nextclick.json"


class Description(BaseModel):
    """What a model is, and what it has seen."""

    format: int = FORMAT
    settings: dict[str, Any]
    items: int
    batch_size: int  # sessions that are best scored at once
    period: tuple[str, str] | None = None  # None if the log has no clock
    metrics: dict[str, float] = {}  # the headline of the report


def check_format(found: int, where: Path) -> None:
    if found > FORMAT:
        raise UserError(f"{where} is in format {found}, and this nextclick reads up to {FORMAT}. Upgrade nextclick.")


def describe(version: Path) -> Description:
    description = Description.model_validate_json((version / DESCRIPTION).read_bytes())
    check_format(description.format, version)
    return description


def numbered(base: Path) -> list[Path]:
    """The versions under `base`, oldest first."""
    found = [path for path in base.glob("[0-9]*") if path.name.isascii() and path.name.isdigit() and path.is_dir()]
    return sorted(found, key=lambda path: int(path.name))


def base_path(folder: Path) -> Path:
    """Users may name a run's folder or the `serving` folder in it."""
    return folder / "serving" if (folder / "serving").is_dir() else folder


def newest(folder: Path) -> Path:
    """The version that a server would serve. `folder` may also be a single export."""
    if (folder / "saved_model.pb").is_file():
        return folder
    versions = numbered(base_path(folder))
    if not versions:
        raise UserError(f"There is no pushed model in {folder}. Make one with: nextclick run LOG --out {folder}")
    return versions[-1]


def publish(staged: Path, target: Path) -> None:
    """Makes a finished folder appear whole, even if the power fails."""
    for path in [*staged.rglob("*"), staged]:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    target.parent.mkdir(parents=True, exist_ok=True)
    staged.rename(target)


def discard(folder: Path, via: Path | None = None) -> None:
    """Makes a folder vanish whole, so that nobody reads half of it. It is taken apart in `via`, or beside itself."""
    doomed = (via or folder.parent) / ".discarded"
    shutil.rmtree(doomed, ignore_errors=True)
    shutil.rmtree(folder.rename(doomed))
