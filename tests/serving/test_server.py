"""The embedded server's life: swaps, overload and stopping; the client; and the files for the real one."""

import asyncio
import shutil
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
import numpy as np
import psutil
import pytest
import requests
import yaml
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from helpers import NEXTCLICK, metrics_of, nextclick
from tensorflow_serving.config import model_server_config_pb2

from benchmarks.measure import serving
from nextclick.components.records import read_part
from nextclick.models import metrics
from nextclick.serving import contract
from nextclick.serving.client import Client
from nextclick.serving.service import Refusal, Service


def await_state(server, version, state):
    for _ in range(600):
        statuses = requests.get(f"{server.rest}/v1/models/nextclick", timeout=30).json()["model_version_status"]
        if (str(version), state) in [(entry["version"], entry["state"]) for entry in statuses]:
            return
        time.sleep(0.1)
    pytest.fail(f"version {version} never became {state}")


def test_twenty_swaps_a_corrupt_version_and_a_rollback_fail_no_request(pushed, tmp_path):
    shutil.copytree(pushed / "serving", base := tmp_path / "serving")
    done, memory = threading.Event(), []

    def load():
        with Client(server.grpc, timeout=30) as client:
            for count in range(100_000):
                assert len(client.recommend(["x"], k=3).items) == 3
                if done.wait(0.01):
                    return count
        return None

    def push(version, damage=lambda folder: None):
        damage(shutil.copytree(base / "1", tmp_path / "incoming"))
        (tmp_path / "incoming").rename(base / str(version))

    with serving(tmp_path) as server, ThreadPoolExecutor(2) as pool:
        loads = [pool.submit(load) for _ in range(2)]
        try:
            for version in range(2, 22):
                push(version)
                await_state(server, version, "AVAILABLE")
                memory.append(psutil.Process(server.process.pid).memory_info().rss / 1e6)
            push(22, lambda folder: next(folder.glob("variables/*.data*")).write_bytes(b"half"))
            await_state(server, 22, "END")
            await_state(server, 21, "AVAILABLE")
            assert nextclick("rollback", tmp_path) == nextclick("rollback", tmp_path) == 0
            await_state(server, 20, "AVAILABLE")
        finally:
            done.set()
        assert all(future.result() > 100 for future in loads)
    assert np.median(memory[-5:]) - np.median(memory[3:8]) < 30, memory
    assert server.process.returncode == 0


@pytest.fixture(scope="module")
def measured(pushed):
    """A server of the model that the report describes."""
    base = pushed / "work" / "as-measured"
    shutil.copytree(next(pushed.glob("work/train/*/measured")), base / "1")
    with serving(base) as server:
        yield server
    shutil.rmtree(base)


def test_replaying_the_held_out_prefixes_gives_the_reports_numbers(pushed, measured):
    sessions = read_part(next(pushed.glob("work/ingest/*")), "holdout").lists()
    examples = [(session[:end], session[end]) for session in sessions for end in range(1, len(session))]
    examples = [examples[i] for i in np.random.default_rng(0).permutation(len(examples))]
    with Client(measured.grpc, timeout=60) as client:
        answers = client.recommend_many([prefix for prefix, _ in examples] * 3)[: len(examples)]
    ranks = [
        a.items.index(target) + 1 if target in a.items else metrics.MISS
        for a, (_, target) in zip(answers, examples, strict=True)
    ]
    assert metrics.means(np.array(ranks)) == pytest.approx(metrics_of(pushed)["metrics"], abs=0.02)


def test_oversized_and_garbled_requests_are_refused(measured):
    with Client(measured.grpc, timeout=30) as client, grpc.insecure_channel(measured.grpc) as channel:
        with pytest.raises(grpc.RpcError) as error:
            client.recommend(["x" * contract.MAX_REQUEST_BYTES])
        assert error.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
        with pytest.raises(grpc.RpcError) as error:
            channel.unary_unary("/tensorflow.serving.PredictionService/Predict")(b"\xff\xff", timeout=30)
        assert error.value.code() == grpc.StatusCode.INTERNAL
        for body in (b" " * (contract.MAX_REQUEST_BYTES + 1), b"[" * 100_000, b'{"instances": ["\\ud800"]}', b"\xff"):
            assert requests.post(f"{measured.rest}/v1/models/nextclick:predict", body, timeout=30).status_code == 400
        assert client.recommend([]).fallback


def test_a_taken_port_is_one_message(pushed, measured):
    port = measured.grpc.split(":")[1]
    result = subprocess.run(
        [NEXTCLICK, "serve", pushed, "--port", port, "--rest-port", "0"], capture_output=True, text=True, timeout=120
    )
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "--port" in result.stderr


def test_a_full_queue_is_unavailable_and_what_was_queued_is_answered():
    class Stuck:
        def run(self, signature, inputs):
            released.wait(30)
            return {"count": np.arange(len(inputs["session"]))}

    async def flood():
        service, runtime = Service(SimpleNamespace(), max_waiting=64), Stuck()
        tasks = [
            asyncio.create_task(service.predict(runtime, "", {"session": np.array([b""], object)})) for _ in range(200)
        ]
        await asyncio.sleep(0.1)
        released.set()
        return await asyncio.gather(*tasks, return_exceptions=True)

    released = threading.Event()
    refused = [result for result in asyncio.run(flood()) if isinstance(result, Refusal)]
    assert 200 - 64 - 32 <= len(refused) <= 200 - 64
    assert {refusal.code for refusal in refused} == {grpc.StatusCode.UNAVAILABLE}


def test_the_client_has_a_deadline_checks_its_arguments_and_leaves_tensorflow_alone():
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        Client(f"127.0.0.1:{silent.getsockname()[1]}", timeout=0.2) as client,
    ):
        with pytest.raises(grpc.RpcError) as error:
            client.recommend(["a"])
        assert error.value.code() == grpc.StatusCode.DEADLINE_EXCEEDED
        for session, kind in (("abc", TypeError), ([7], TypeError), (["a\tb"], ValueError)):
            with pytest.raises(kind):
                client.recommend(session)
    subprocess.run(
        [sys.executable, "-c", "import sys, nextclick.serving.client; assert 'tensorflow' not in sys.modules"],
        check=True,
    )


# tensorflow-serving-api leaves out the protos of the batching and monitoring files, so their fields are declared here.
LEFT_OUT = """
name: "left_out.proto" dependency: "google/protobuf/wrappers.proto"
message_type { name: "Batching"
  field { name: "max_batch_size" number: 1 type_name: ".google.protobuf.Int64Value" }
  field { name: "batch_timeout_micros" number: 2 type_name: ".google.protobuf.Int64Value" }
  field { name: "max_enqueued_batches" number: 3 type_name: ".google.protobuf.Int64Value" }
  field { name: "num_batch_threads" number: 4 type_name: ".google.protobuf.Int64Value" } }
message_type { name: "Prometheus"
  field { name: "enable" number: 1 type: TYPE_BOOL } field { name: "path" number: 2 type: TYPE_STRING } }
message_type { name: "Monitoring" field { name: "prometheus_config" number: 1 type_name: "Prometheus" } }
"""


def test_the_files_for_tf_serving_parse(pushed, tmp_path):
    def parsed(name, message):
        return text_format.Parse((tmp_path / name).read_text(), message())

    declared = message_factory.GetMessages(
        [text_format.Parse(LEFT_OUT, descriptor_pb2.FileDescriptorProto())], descriptor_pool.Default()
    )
    assert nextclick("deploy", pushed, "--output", tmp_path) == 0
    (model,) = parsed("models.config", model_server_config_pb2.ModelServerConfig).model_config_list.config
    assert parsed("batching.config", declared["Batching"]).max_batch_size.value == 1024
    assert parsed("monitoring.config", declared["Monitoring"]).prometheus_config.enable
    volume = yaml.safe_load((tmp_path / "compose.yaml").read_text())["services"]["nextclick"]["volumes"][0]
    assert (volume["source"], volume["target"]) == (str(pushed / "serving"), model.base_path)
    config, deployment, _ = yaml.safe_load_all((tmp_path / "kubernetes.yaml").read_text())
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    assert {argument.split("/")[-1] for argument in container["args"] if "/config/" in argument} == set(config["data"])
    assert container["readinessProbe"]["httpGet"]["path"] == f"/v1/models/{model.name}"
    (tmp_path / "compose.yaml").write_text("edited")
    assert nextclick("deploy", pushed, "--output", tmp_path) == 1
    assert (tmp_path / "compose.yaml").read_text() == "edited"
