"""Push: make a model the live version in one rename, prune old versions, and roll back."""

import shutil
from pathlib import Path

from nextclick.components.settings import PushSettings
from nextclick.components.summaries import (
    CHECKPOINT,
    FINAL,
    RANKS,
    STATISTICS,
    VOCABULARY,
    Evaluated,
    Ingested,
    Lineage,
    Pushed,
)
from nextclick.components.workspace import Workspace
from nextclick.serving import versions
from nextclick.serving.errors import UserError


def _prune(workspace: Workspace, keep: int) -> None:
    """Only versions that a run made are removed; `keep` is at least two, the live one and the one before it."""
    for folder in (workspace.serving, workspace.rolled_back):
        for release in workspace.releases(folder)[keep:]:
            versions.discard(release.export, via=workspace.work)
            versions.discard(release.checkpoint)


def push(inputs: dict[str, Path], settings: PushSettings, workspace: Workspace, out: Path) -> Pushed:
    """`inputs` holds the folders of all earlier stages."""
    evaluated, lineage = Evaluated.read(inputs["evaluate"]), Lineage.read(inputs["evaluate"])
    for release in workspace.releases()[:1]:
        if release.lineage.model == lineage.model:
            return Pushed(message=f"This model is already live, as version {release.export.name}.")
    for release in workspace.releases(workspace.rolled_back) if settings.gate else ():
        if release.lineage.model == lineage.model:
            reason = f"this very model was rolled back as version {release.export.name}"
            return Pushed(refused=True, message=f"Not pushed: {reason}. Push it anyway with --no-gate.")
    if settings.gate and not evaluated.gate.passed:
        remedy = "Nothing that is served has changed. Push it anyway with --no-gate."
        return Pushed(refused=True, message=f"Not pushed. {evaluated.gate.reasons[0]} {remedy}")

    from nextclick.serving.export import check_serves  # TensorFlow, which is not needed before this point

    export, kept = out / "export", out / "checkpoint"
    shutil.copytree(inputs["train"] / FINAL, export)
    description = versions.describe(export)
    description.metrics = evaluated.metrics
    (export / versions.DESCRIPTION).write_text(description.model_dump_json(indent=2))
    if fault := check_serves(export):
        return Pushed(refused=True, message=f"Not pushed: {fault}. Nothing that is served has changed.")

    kept.mkdir()
    needed_later = {"ingest": [Ingested.file], "validate": [STATISTICS], "hypergraph": [VOCABULARY]}
    for stage, names in (needed_later | {"train": [CHECKPOINT], "evaluate": [RANKS, Lineage.file]}).items():
        for name in names:
            if (inputs[stage] / name).exists():
                shutil.copy(inputs[stage] / name, kept)
    not_ours = [path for path in versions.numbered(workspace.checkpoints) if not (path / Lineage.file).exists()]
    used = [*versions.numbered(workspace.serving), *versions.numbered(workspace.rolled_back), *not_ours]
    version = str(1 + max((int(path.name) for path in used), default=0))
    shutil.rmtree(workspace.checkpoints / version, ignore_errors=True)  # left by a push that was killed halfway
    versions.publish(kept, workspace.checkpoints / version)
    versions.publish(export, workspace.serving / version)
    _prune(workspace, settings.keep_versions)
    return Pushed(message=f"Pushed version {version} to {workspace.serving}.")


def roll_back(workspace: Workspace) -> str:
    """Moves the newest version aside. A server then goes back to the one before it."""
    if not versions.numbered(workspace.serving):
        raise UserError(f"There is no pushed model in {workspace.root}. Name a run's folder.")
    with workspace.locked():
        *older, live = versions.numbered(workspace.serving)
        if not older:
            raise UserError(
                f"Version {live.name} is the only one in {workspace.serving}, so there is none to go back to."
            )
        versions.publish(live, workspace.rolled_back / live.name)
    return f"Version {older[-1].name} is live again. Version {live.name} is now in {workspace.rolled_back}."
