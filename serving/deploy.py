"""Ready files for the real TF Serving."""

from pathlib import Path
from typing import Any

import yaml

from nextclick.models.batches import scoring_batch
from nextclick.serving import versions
from nextclick.serving.contract import MAX_REQUEST_ROWS, METRICS_PATH, MODEL_NAME
from nextclick.serving.errors import UserError

IMAGE = "tensorflow/serving:2.20.0"
MODELS, CONFIG = f"/models/{MODEL_NAME}", "/config"
PORTS = {"grpc": 8500, "rest": 8501}
ARGUMENTS = [
    f"--model_config_file={CONFIG}/models.config",
    "--enable_batching=true",
    f"--batching_parameters_file={CONFIG}/batching.config",
    f"--monitoring_config_file={CONFIG}/monitoring.config",
]


def _configs(items: int) -> dict[str, str]:
    return {
        "models.config": f"""model_config_list {{
  config {{
    name: "{MODEL_NAME}"
    base_path: "{MODELS}"
    model_platform: "tensorflow"
  }}
}}
""",
        # No waiting for a batch to fill: batches form by themselves while the threads are busy. They are never
        # split, because the parts of a `recommend` request could come back with different widths.
        "batching.config": f"""max_batch_size {{ value: {min(MAX_REQUEST_ROWS, 16 * scoring_batch(items))} }}
batch_timeout_micros {{ value: 0 }}
max_enqueued_batches {{ value: 64 }}
num_batch_threads {{ value: 2 }}
""",
        "monitoring.config": f"""prometheus_config {{
  enable: true
  path: "{METRICS_PATH}"
}}
""",
    }


def _compose(base: Path) -> dict[str, Any]:
    def mount(source: str, target: str) -> dict[str, Any]:
        return {"type": "bind", "source": source.replace("$", "$$"), "target": target, "read_only": True}

    service = {
        "image": IMAGE,
        "command": ARGUMENTS,
        "ports": [f"127.0.0.1:{port}:{port}" for port in PORTS.values()],
        "volumes": [mount(str(base), MODELS), mount(".", CONFIG)],
        "restart": "unless-stopped",
    }
    return {"services": {MODEL_NAME: service}}


def _kubernetes(configs: dict[str, str], volume_path: str) -> list[dict[str, Any]]:
    def manifest(version: str, kind: str, **body: Any) -> dict[str, Any]:
        return {"apiVersion": version, "kind": kind, "metadata": {"name": MODEL_NAME}, **body}

    def ready(failures: int) -> dict[str, Any]:
        return {
            "httpGet": {"path": f"/v1/models/{MODEL_NAME}", "port": "rest"},
            "periodSeconds": 5,
            "failureThreshold": failures,
        }

    container = {
        "name": "tensorflow-serving",
        "image": IMAGE,
        "args": ARGUMENTS,
        "ports": [{"name": name, "containerPort": port} for name, port in PORTS.items()],
        "resources": {"requests": {"cpu": "2", "memory": "2Gi"}},
        "startupProbe": ready(60),
        "readinessProbe": ready(2),
        "livenessProbe": {"tcpSocket": {"port": "grpc"}, "periodSeconds": 10},
        "volumeMounts": [
            {"name": "data", "mountPath": MODELS, "subPath": f"{volume_path.strip('/')}/serving", "readOnly": True},
            {"name": "config", "mountPath": CONFIG},
        ],
    }
    volumes = [
        {"name": "data", "persistentVolumeClaim": {"claimName": MODEL_NAME}},
        {"name": "config", "configMap": {"name": MODEL_NAME}},
    ]
    scrape = {
        "prometheus.io/scrape": "true",
        "prometheus.io/port": str(PORTS["rest"]),
        "prometheus.io/path": METRICS_PATH,
    }
    pod = {
        "metadata": {"labels": {"app": MODEL_NAME}, "annotations": scrape},
        "spec": {"containers": [container], "volumes": volumes},
    }
    ports = [{"name": name, "port": port} for name, port in PORTS.items()]
    return [
        manifest("v1", "ConfigMap", data=configs),
        manifest(
            "apps/v1",
            "Deployment",
            spec={"replicas": 2, "selector": {"matchLabels": {"app": MODEL_NAME}}, "template": pod},
        ),
        manifest("v1", "Service", spec={"selector": {"app": MODEL_NAME}, "ports": ports}),
    ]


def write_files(export: Path, folder: Path, volume_path: str) -> list[str]:
    """For the base path that `export` is in. Returns the files' names."""
    configs = _configs(versions.describe(export).items)
    files = configs | {
        "compose.yaml": yaml.safe_dump(_compose(export.resolve().parent), sort_keys=False),
        "kubernetes.yaml": yaml.safe_dump_all(_kubernetes(configs, volume_path), sort_keys=False),
    }
    edited = [name for name, text in files.items() if (folder / name).exists() and (folder / name).read_text() != text]
    if edited:
        raise UserError(f"{folder / edited[0]} exists and differs. Remove it, or choose another --output.")
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text)
    return list(files)
