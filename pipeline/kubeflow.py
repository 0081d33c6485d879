"""The pipeline on Kubeflow Pipelines 2, one task per TFX node, and on Vertex AI.

TFX's own Kubeflow runner writes packages that only Vertex AI can run. So each task here runs one node of the same TFX
pipeline under the run's id, and they share its root and ML Metadata on one volume.
"""

from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import kfp
from kfp import compiler, dsl, kubernetes

from nextclick.pipeline.config import Config
from nextclick.pipeline.definition import STAGES
from nextclick.serving.errors import UserError

NAME = "nextclick"


class Cluster(NamedTuple):
    image: str
    volume: str = "nextclick"
    mount: str = "/data"
    cpu: str = "2"
    memory: str = "8G"
    gpus: int = 0
    retries: int = 1


def node(stage: str, config: str, run_id: str) -> None:
    """Runs one node of nextclick's TFX pipeline."""
    # Kubeflow copies this function's text into the package, so it imports what it needs.
    import sys

    from nextclick.pipeline.engines import run_node

    if code := run_node(stage, config, run_id):
        sys.exit(code)


def _pipeline(settings: Config, cluster: Cluster) -> Any:
    component = dsl.component(node, base_image=cluster.image, install_kfp_package=False)
    default = settings.model_dump_json(exclude_unset=True)

    @dsl.pipeline(name=NAME, description="A shop's click log in, a served next-click recommender out")
    def pipeline(config: str = default) -> None:
        previous = None
        for stage in STAGES:
            task = component(stage=stage.name, config=config, run_id=dsl.PIPELINE_JOB_ID_PLACEHOLDER)
            task.set_display_name(stage.name).set_caching_options(False)
            task.set_cpu_request(cluster.cpu).set_memory_request(cluster.memory).set_memory_limit(cluster.memory)
            if cluster.retries:
                task.set_retry(cluster.retries)
            if stage.name == "train" and cluster.gpus:
                task.set_accelerator_type("nvidia.com/gpu").set_accelerator_limit(cluster.gpus)
            kubernetes.mount_pvc(task, cluster.volume, cluster.mount)
            previous = task.after(previous) if previous else task  # one at a time: they share a volume and SQLite

    return pipeline


def _on_volume(config: Config, mount: str) -> Config:
    """A relative path is taken from the mount: a task's own folder is gone when it ends."""

    def placed(name: str) -> str:
        return name if "://" in name else str(PurePosixPath(mount, name))

    paths = {
        "logs": [*map(placed, config.logs)],
        "out": Path(placed(str(config.out))),
        "test": config.test and placed(config.test),
    }
    return config.model_copy(update=paths)


def compile_package(config: Config, cluster: Cluster, output: Path) -> None:
    try:
        compiler.Compiler().compile(_pipeline(_on_volume(config, cluster.mount), cluster), str(output))
    except ValueError as error:
        raise UserError(f"Kubeflow refuses these options: {error}") from error


def compile_for_vertex(config: Config, cluster: Cluster, output: Path) -> None:
    """Vertex AI mounts each bucket at /gcs/BUCKET, which takes the place of the volume."""
    from tfx.orchestration.kubeflow.v2 import kubeflow_v2_dag_runner as vertex

    from nextclick.pipeline.tfx_pipeline import create_pipeline

    if config.out.parts[:2] != ("/", "gcs") or len(config.out.parts) < 3:
        raise UserError(
            f"For Vertex AI, --out must be in a bucket, as in /gcs/BUCKET/nextclick; received {config.out}."
        )
    pipeline = create_pipeline(config, root=f"gs://{'/'.join(config.out.parts[2:])}/work/tfx")
    runner = vertex.KubeflowV2DagRunner(
        vertex.KubeflowV2DagRunnerConfig(default_image=cluster.image), str(output.absolute().parent), output.name
    )
    runner.run(pipeline)


def submit(config: Config, cluster: Cluster, host: str | None, namespace: str | None, schedule: str | None) -> str:
    if schedule and len(schedule.split()) != 6:
        raise UserError(
            f"Kubeflow's schedules have six fields, seconds first, as in '0 0 3 * * *'; received {schedule!r}."
        )
    with TemporaryDirectory() as folder:
        compile_package(config, cluster, package := Path(folder) / "pipeline.yaml")
        try:
            client = kfp.Client(host=host)
            experiment = client.create_experiment(NAME, namespace=namespace).experiment_id
            common = {"experiment_id": experiment, "job_name": NAME, "pipeline_package_path": str(package)}
            if schedule:
                job = client.create_recurring_run(
                    **common, cron_expression=schedule, max_concurrency=1, no_catchup=True
                )
                return f"Scheduled the recurring run {job.recurring_run_id}."
            return f"Started the run {client.run_pipeline(**common).run_id}."
        except Exception as error:  # the client raises urllib3's errors, Kubernetes' and its own
            raise UserError(
                f"Kubeflow Pipelines did not take the run. Check --host and --namespace. {error}"
            ) from error
