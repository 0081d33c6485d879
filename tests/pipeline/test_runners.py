"""TFX, the stock `tfx` command, Kubeflow, and the installed wheel."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import yaml
from google.protobuf import json_format
from helpers import ROOT, SMALL, assert_same_model, metrics_of, nextclick, pushed_versions
from kfp import components, local
from kfp.local.status import Status
from kfp.local.subprocess_task_handler import SubprocessTaskHandler
from kfp.pipeline_spec import pipeline_spec_pb2

from nextclick.pipeline.definition import NAMES

BIN = Path(sys.executable).parent


def test_the_wheel_runs_through_tfx_outside_the_checkout_and_gives_the_direct_engines_model(pushed, shop_log, tmp_path):
    source = shutil.copytree(
        ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "out", "build", "*.egg-info")
    )
    install = [
        "install",
        "-q",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
        "--target",
        tmp_path / "site",
        source,
    ]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    shutil.rmtree(source)
    assert {path.name for path in (tmp_path / "site").iterdir() if "-info" not in path.name} == {"bin", "nextclick"}
    program = f"""
import sys
from nextclick.pipeline import cli
code = cli.main(sys.argv[1:])
assert all(m.__file__.startswith({str(tmp_path)!r}) for name, m in sys.modules.items() if name.startswith("nextclick."))
sys.exit(code)
"""
    command, environment = (
        [sys.executable, "-c", program, "run", shop_log, "--out", "out", *SMALL],
        os.environ | {"PYTHONPATH": "site"},
    )
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (result.returncode, result.stderr, result.stdout[:11]) == (0, "", "Engine: tfx")
    assert_same_model(tmp_path / "out", pushed)
    assert (tmp_path / "out" / "work" / "tfx" / "metadata.sqlite").exists()


def test_the_stock_tfx_command(shop_log, tmp_path):
    (tmp_path / "nextclick.yaml").write_text(
        json.dumps({"logs": [str(shop_log)], "out": "out", "model": {"name": "vsknn"}})
    )
    environment = os.environ | {"HOME": str(tmp_path), "PATH": f"{BIN}:{os.environ['PATH']}"}
    for command in (
        ["pipeline", "create", "--pipeline_path", ROOT / "pipeline" / "local_runner.py"],
        ["run", "create", "--pipeline_name", "nextclick"],
    ):
        result = subprocess.run(
            [BIN / "tfx", *command, "--engine", "local"], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr[-2000:]
    assert pushed_versions(tmp_path / "out") == ["1"]


def compiled(tmp_path, *options):
    assert (
        nextclick(
            "kubeflow", "compile", "--image", "shop/nextclick:1", "--output", tmp_path / "pipeline.yaml", *options
        )
        == 0
    )
    return list(yaml.safe_load_all((tmp_path / "pipeline.yaml").read_text()))


def test_the_kubeflow_package_parses_strictly(tmp_path):
    document, platform = compiled(tmp_path, "logs/*.csv", "--gpus", "1")
    spec = json_format.ParseDict(document, pipeline_spec_pb2.PipelineSpec())
    json_format.ParseDict(platform, pipeline_spec_pb2.PlatformSpec())
    deployment = json_format.ParseDict(document["deploymentSpec"], pipeline_spec_pb2.PipelineDeploymentConfig())
    tasks = {task.task_info.name: task for task in spec.root.dag.tasks.values()}
    containers = {
        name: deployment.executors[spec.components[t.component_ref.name].executor_label].container
        for name, t in tasks.items()
    }
    assert set(tasks) == set(NAMES)
    assert [name for name, container in containers.items() if container.resources.HasField("accelerator")] == ["train"]
    assert {container.image for container in containers.values()} == {"shop/nextclick:1"}
    assert {task.retry_policy.max_retry_count for task in tasks.values()} == {1}
    assert not any(task.caching_options.enable_cache for task in tasks.values())
    assert json.loads(spec.root.input_definitions.parameters["config"].default_value.string_value)["logs"] == [
        "/data/logs/*.csv"
    ]


def test_the_vertex_package_has_the_same_nodes(tmp_path):
    (document,) = compiled(tmp_path, "/gcs/shop/logs", "--out", "/gcs/shop/nextclick", "--vertex")
    spec = json_format.ParseDict(document.get("pipelineSpec", document), pipeline_spec_pb2.PipelineSpec())
    assert set(spec.root.dag.tasks) == {name.title() for name in NAMES}


def test_kubeflow_run_submits_once_or_on_a_schedule():
    with mock.patch("kfp.Client", autospec=True) as client:
        command = ["kubeflow", "run", "logs", "--image", "shop/nextclick:1"]
        assert nextclick(*command) == nextclick(*command, "--schedule", "0 0 3 * * *") == 0
        assert nextclick(*command, "--schedule", "0 3 * * *") == 1
    client.return_value.run_pipeline.assert_called_once()
    assert client.return_value.create_recurring_run.call_args.kwargs["cron_expression"] == "0 0 3 * * *"


def test_kfp_local_runs_the_package(shop_log, tmp_path, monkeypatch):
    """A first run with a retried node; a second that finds the live model and is worse; and a node that fails."""
    out, broken = tmp_path / "out", tmp_path / "broken once"
    (tmp_path / "sitecustomize.py").write_text(f"""
import os, sys
if os.path.exists({str(broken)!r}) and "hypergraph" in " ".join(sys.orig_argv[-4:]):
    from nextclick.serving import versions
    def fail(*_):
        os.remove({str(broken)!r})
        raise RuntimeError("the node was lost")
    versions.publish = fail
""")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    local.init(local.SubprocessRunner(use_venv=False), pipeline_root=str(tmp_path / "kfp"))

    def run(log, model, retries):
        compiled(tmp_path, log, "--out", out, "--model", model, "--retries", retries)
        components.load_component_from_file(str(tmp_path / "pipeline.yaml"))()

    broken.touch()
    with monkeypatch.context() as patch:  # kfp.local has no retries; a cluster runs the same command again
        once = SubprocessTaskHandler.run
        patch.setattr(
            SubprocessTaskHandler, "run", lambda task: Status.SUCCESS if once(task) == Status.SUCCESS else once(task)
        )
        run(shop_log, "vsknn", 1)
    assert not broken.exists()
    assert pushed_versions(out) == ["1"]
    with pytest.raises(RuntimeError, match="node-6"):
        run(shop_log, "popularity", 0)
    assert any("worse than the live model (version 1)" in reason for reason in metrics_of(out)["gate"]["reasons"])
    with pytest.raises(RuntimeError, match="'node'"):
        run(tmp_path / "missing.csv", "vsknn", 0)
    assert pushed_versions(out) == ["1"]
