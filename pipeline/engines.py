"""Running the pipeline on this machine, with or without TFX."""

import json
from importlib.util import find_spec

from nextclick.components import console
from nextclick.components.summaries import Pushed
from nextclick.components.workspace import Workspace, write_whole
from nextclick.pipeline.cli import guarded
from nextclick.pipeline.config import Config, checked
from nextclick.pipeline.definition import Folders, Run, run_stage, stages_until
from nextclick.serving.errors import GateRefusal, UserError


def run_direct(config: Config, last: str) -> Folders:
    folders: Folders = {}
    for stage in stages_until(last):
        folders[stage.name] = run_stage(stage, config, folders)
    return folders


def raise_if_refused(folders: Folders) -> None:
    if "push" in folders and (pushed := Pushed.read(folders["push"])).refused:
        raise GateRefusal(pushed.message)


def run_node(stage: str, config: str, run_id: str) -> int:
    """One Kubeflow task. Returns its exit code."""

    def work() -> None:
        from nextclick.pipeline.tfx_pipeline import run_tfx

        folders = run_tfx(checked(Config, json.loads(config)), stage, run_id, only_last=True)
        raise_if_refused({stage: folders[stage]})

    return guarded(work)


def run(config: Config, engine: str | None = None, last: str = "push") -> Folders:
    """Runs the stages up to `last`, through TFX where it is installed, and returns their folders."""
    has_tfx = find_spec("tfx") is not None
    if engine == "tfx" and not has_tfx:
        raise UserError("TFX is not installed. Install the `tfx` extra, or use --engine direct.")
    if config.model.encoder == "gru" and find_spec("tensorflow_recommenders") is None:
        raise UserError("The GRU baseline needs TensorFlow Recommenders. Install the `gru` extra.")
    _ = Run(config).files  # a mistyped name is answered before anything is loaded or written
    config, engine = config.anchored(), engine or ("tfx" if has_tfx else "direct")
    workspace = Workspace(config.out)
    with workspace.locked(), console.frameworks_log_to(workspace.log):
        console.say(f"Engine: {engine}. The frameworks' own logging goes to {workspace.log}")
        if engine == "tfx":
            from nextclick.pipeline.tfx_pipeline import run_tfx

            folders = run_tfx(config, last)
        else:
            folders = run_direct(config, last)
        write_whole(workspace.config, config.model_dump_json(exclude_unset=True).encode())
    raise_if_refused(folders)
    return folders
