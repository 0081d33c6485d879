"""The pipeline as TFX components, with its lineage in ML Metadata on SQLite."""

import uuid
from pathlib import Path
from typing import Any

from ml_metadata.proto import metadata_store_pb2
from tfx import types
from tfx.dsl.compiler import compiler, constants
from tfx.dsl.components.base import base_component, base_executor, executor_spec
from tfx.orchestration import metadata, pipeline
from tfx.orchestration.local.local_dag_runner import LocalDagRunner
from tfx.orchestration.portable import runtime_parameter_utils
from tfx.types import component_spec, standard_artifacts

from nextclick.components.workspace import Workspace
from nextclick.pipeline.config import Config
from nextclick.pipeline.definition import NAMES, STAGES, Folders, Stage, run_stage, stages_until

PIPELINE_NAME = "nextclick"
FOLDER = "folder"


class Hypergraph(types.Artifact):
    TYPE_NAME = "nextclick.Hypergraph"


ARTIFACTS = {
    "ingest": standard_artifacts.Examples,
    "validate": standard_artifacts.ExampleStatistics,
    "hypergraph": Hypergraph,
    "train": standard_artifacts.Model,
    "evaluate": standard_artifacts.ModelEvaluation,
    "push": standard_artifacts.PushedModel,
}


class Executor(base_executor.BaseExecutor):
    """Runs one stage. Its artifact points at the stage's folder, so both engines share outputs and checkpoints."""

    def Do(self, inputs: dict[str, list[Any]], outputs: dict[str, list[Any]], properties: dict[str, Any]) -> None:
        folders = {name: Path(artifacts[0].get_string_custom_property(FOLDER)) for name, artifacts in inputs.items()}
        stage = STAGES[NAMES.index(properties["stage"])]
        folder = run_stage(stage, Config.model_validate_json(properties["config"]), folders)
        (artifact,) = outputs["output"]
        artifact.set_string_custom_property(FOLDER, str(folder))
        artifact.is_external, artifact.uri = True, str(folder)


def _component(stage: Stage, config: Config, inputs: dict[str, Any]) -> Any:
    class Spec(types.ComponentSpec):
        PARAMETERS = {name: component_spec.ExecutionParameter(str) for name in ("stage", "config")}  # noqa: RUF012
        INPUTS = {name: component_spec.ChannelParameter(ARTIFACTS[name]) for name in stage.needs}  # noqa: RUF012
        OUTPUTS = {"output": component_spec.ChannelParameter(ARTIFACTS[stage.name])}  # noqa: RUF012

    members = {"SPEC_CLASS": Spec, "EXECUTOR_SPEC": executor_spec.ExecutorClassSpec(Executor), "__module__": __name__}
    output = types.Channel(ARTIFACTS[stage.name])
    spec = Spec(stage=stage.name, config=config.model_dump_json(), output=output, **inputs)
    return type(stage.name.title(), (base_component.BaseComponent,), members)(spec)


def _store_config(config: Config) -> Any:
    return metadata.sqlite_metadata_connection_config(str(Workspace(config.out).work / "tfx" / "metadata.sqlite"))


def create_pipeline(config: Config, last: str = "push", root: str | None = None) -> Any:
    """TFX's own cache is off: it cannot see that a log file or the live model has changed, and the stages can."""
    nodes: dict[str, Any] = {}
    for stage in stages_until(last):
        nodes[stage.name] = _component(stage, config, {name: nodes[name].outputs["output"] for name in stage.needs})
    return pipeline.Pipeline(
        PIPELINE_NAME,
        root or str(Workspace(config.out).work / "tfx"),
        components=list(nodes.values()),
        metadata_connection_config=None if root else _store_config(config),
        enable_cache=False,
    )


def _finished(config: Config, run_id: str) -> Folders:
    with metadata.Metadata(_store_config(config)) as connection:
        store, folders = connection.store, {}
        context = store.get_context_by_type_and_name(constants.PIPELINE_RUN_CONTEXT_TYPE_NAME, run_id)
        for execution in store.get_executions_by_context(context.id) if context else ():
            if execution.last_known_state == metadata_store_pb2.Execution.COMPLETE:
                events = store.get_events_by_execution_ids([execution.id])
                (output,) = store.get_artifacts_by_id([e.artifact_id for e in events if e.type == e.OUTPUT])
                folders[execution.custom_properties["stage"].string_value] = Path(output.uri)
    return folders


def run_tfx(config: Config, last: str = "push", run_id: str | None = None, only_last: bool = False) -> Folders:
    """With `only_last`, the earlier nodes are skipped and their outputs are those of the run called `run_id`."""
    run_id = run_id or uuid.uuid4().hex
    wanted = [last] if only_last else [stage.name for stage in stages_until(last)]
    if only_last and last in (done := _finished(config, run_id)):  # a task that is retried after its node succeeded
        return done
    compiled = compiler.Compiler().compile(create_pipeline(config, last))
    runtime_parameter_utils.substitute_runtime_parameter(compiled, {constants.PIPELINE_RUN_ID_PARAMETER_NAME: run_id})
    for node in compiled.nodes:
        if node.pipeline_node.node_info.id.lower() not in wanted:
            node.pipeline_node.execution_options.skip.SetInParent()
    LocalDagRunner().run_with_ir(compiled)
    # The launcher can record a node as failed and still return normally.
    folders = _finished(config, run_id)
    if failed := [name for name in wanted if name not in folders]:
        raise RuntimeError(f"The TFX node `{failed[0]}` did not finish.")
    return folders
