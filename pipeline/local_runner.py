"""For the stock `tfx` command. NEXTCLICK_CONFIG names a config file that sets `logs` and `out`."""

import os
from pathlib import Path

from tfx.orchestration.local.local_dag_runner import LocalDagRunner

from nextclick.pipeline.config import Config, checked, read_yaml
from nextclick.pipeline.tfx_pipeline import create_pipeline

if __name__ == "__main__":
    config = checked(Config, read_yaml(Path(os.environ.get("NEXTCLICK_CONFIG", "nextclick.yaml"))))
    LocalDagRunner().run(create_pipeline(config.anchored()))
