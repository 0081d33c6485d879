"""TF Serving's protocols, through its stock client library.

It runs against the embedded server, against `tensorflow_model_server` if that is on PATH, and against any server with a
nextclick model: `pytest tests/serving/test_conformance.py --grpc HOST:PORT --rest URL`.
"""

import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import portpicker
import pytest
import requests
import tensorflow as tf
from helpers import nextclick
from tensorflow_serving.apis import (
    get_model_metadata_pb2,
    get_model_status_pb2,
    model_service_pb2_grpc,
    predict_pb2,
    prediction_service_pb2_grpc,
)

from benchmarks.measure import Server, serving
from nextclick.serving.client import Client

CODE = grpc.StatusCode
ROW = {"session": "", "k": 3, "deny": "", "allow": "", "exclude_seen": False}


@pytest.fixture(scope="module", params=["embedded", "tensorflow_model_server"])
def server(request, tmp_path_factory):
    if address := request.config.getoption("--grpc"):
        if request.param != "embedded":
            pytest.skip("a server was named")
        yield Server(address, request.config.getoption("--rest"))
    elif request.param == "embedded":
        with serving(request.getfixturevalue("pushed")) as started:
            yield started
    elif not shutil.which(request.param):
        pytest.skip("tensorflow_model_server is not on PATH")
    else:
        out, files = request.getfixturevalue("pushed"), tmp_path_factory.mktemp("deploy")
        assert nextclick("deploy", out, "--output", files) == 0
        port, rest_port = portpicker.pick_unused_port(), portpicker.pick_unused_port()
        options = [
            f"--port={port}",
            f"--rest_api_port={rest_port}",
            "--model_name=nextclick",
            f"--model_base_path={out}/serving",
        ]
        options += ["--enable_batching", f"--batching_parameters_file={files}/batching.config"]
        with subprocess.Popen(
            [request.param, *options, f"--monitoring_config_file={files}/monitoring.config"]
        ) as process:
            grpc.channel_ready_future(grpc.insecure_channel(f"127.0.0.1:{port}")).result(60)
            time.sleep(1)
            yield Server(f"127.0.0.1:{port}", f"http://127.0.0.1:{rest_port}")
            process.terminate()


@pytest.fixture(scope="module")
def channel(server):
    with grpc.insecure_channel(server.grpc) as opened:
        yield opened


@pytest.fixture(scope="module")
def ids(server):
    with Client(server.grpc, timeout=30) as client:
        return client.recommend([], k=60).items


def predict(channel, inputs, name="nextclick", version=None, signature="", only=()):
    request = predict_pb2.PredictRequest(output_filter=only)
    request.model_spec.name, request.model_spec.signature_name = name, signature
    if version is not None:
        request.model_spec.version.value = version
    for key, value in inputs.items():
        request.inputs[key].CopyFrom(value if hasattr(value, "dtype") else tf.make_tensor_proto(value))
    return prediction_service_pb2_grpc.PredictionServiceStub(channel).Predict(request, timeout=30)


def post(server, body, path="nextclick"):
    key = "data" if isinstance(body, bytes) else "json"
    return requests.post(f"{server.rest}/v1/models/{path}:predict", timeout=30, **{key: body})


def test_grpc_predict(channel, ids):
    reply = predict(channel, {"session": ["\t".join(ids[:2]), "nobody knows this"]})
    outputs = {name: tf.make_ndarray(tensor) for name, tensor in reply.outputs.items()}
    assert (reply.model_spec.name, reply.model_spec.signature_name) == ("nextclick", "serving_default")
    assert outputs["items"].shape == outputs["scores"].shape == (2, 20)
    assert (list(outputs["count"]), list(outputs["fallback"])) == ([20, 20], [False, True])
    assert [item.decode() for item in outputs["items"][1]] == ids[:20]
    pinned = predict(channel, {"session": [""]}, version=reply.model_spec.version.value, only=["items"])
    assert list(pinned.outputs) == ["items"]


def rows(**changes):
    return {name: [value, value] for name, value in ROW.items()} | changes


@pytest.mark.parametrize(
    ("code", "inputs", "options"),
    [
        (CODE.NOT_FOUND, {"session": [""]}, {"name": "other"}),
        (CODE.NOT_FOUND, {"session": [""]}, {"version": 99999}),
        (CODE.FAILED_PRECONDITION, {"session": [""]}, {"signature": "other"}),
        (CODE.INVALID_ARGUMENT, {}, {}),
        (CODE.INVALID_ARGUMENT, {"session": [""], "extra": [""]}, {}),
        (CODE.INVALID_ARGUMENT, {"session": [7]}, {}),
        (CODE.INVALID_ARGUMENT, {"session": ""}, {}),
        (CODE.INVALID_ARGUMENT, {"session": [""] * 5000}, {}),
        (CODE.INVALID_ARGUMENT, {"session": [""]}, {"only": ["other"]}),
        (CODE.INVALID_ARGUMENT, rows(k=[1.5, 2.5]), {"signature": "recommend"}),
        (CODE.INVALID_ARGUMENT, rows(k=[1, 2, 3]), {"signature": "recommend"}),
    ],
)
def test_grpc_errors(channel, code, inputs, options):
    with pytest.raises(grpc.RpcError) as error:
        predict(channel, inputs, **options)
    assert error.value.code() == code


def test_grpc_status_and_metadata(channel):
    spec = {"name": "nextclick"}
    status = model_service_pb2_grpc.ModelServiceStub(channel).GetModelStatus(
        get_model_status_pb2.GetModelStatusRequest(model_spec=spec)
    )
    assert get_model_status_pb2.ModelVersionStatus.AVAILABLE in [entry.state for entry in status.model_version_status]
    ask = prediction_service_pb2_grpc.PredictionServiceStub(channel).GetModelMetadata
    reply = ask(get_model_metadata_pb2.GetModelMetadataRequest(model_spec=spec, metadata_field=["signature_def"]))
    reply.metadata["signature_def"].Unpack(signatures := get_model_metadata_pb2.SignatureDefMap())
    assert set(signatures.signature_def["recommend"].inputs) == set(ROW)
    with pytest.raises(grpc.RpcError) as error:
        ask(get_model_metadata_pb2.GetModelMetadataRequest(model_spec=spec))
    assert error.value.code() == CODE.INVALID_ARGUMENT


def test_rest_predict_by_row_and_by_column(server, ids):
    for instance in ("", {"session": ""}, {"b64": ""}):
        assert post(server, {"instances": [instance]}).json()["predictions"][0]["items"] == ids[:20]
    for inputs in ([""], {"session": [""], "ignored": [1]}):
        assert post(server, {"inputs": inputs}).json()["outputs"]["items"] == [ids[:20]]
    (found,) = post(server, {"signature_name": "recommend", "instances": [ROW | {"deny": ids[0]}]}).json()[
        "predictions"
    ]
    assert (found["items"][:3], found["count"], found["fallback"]) == (ids[1:4], 3, True)


@pytest.mark.parametrize(
    ("status", "body", "path"),
    [
        (404, {"instances": [""]}, "other"),
        (404, {"instances": [""]}, "nextclick/versions/99999"),
        *(
            (400, body, "nextclick")
            for body in [
                b"{not json",
                b"[]",
                {},
                {"instances": [""], "inputs": [""]},
                {"instances": []},
                {"instances": [7]},
                {"instances": [""] * 5000},
                {"instances": [{"session": "", "extra": 1}]},
                {"instances": [""], "signature_name": "other"},
                {"instances": [""], "signature_name": "recommend"},
                {"instances": [ROW | {"k": "3"}], "signature_name": "recommend"},
                {"instances": [ROW | {"k": 2**40}], "signature_name": "recommend"},
                {"instances": [ROW | {"exclude_seen": 1}], "signature_name": "recommend"},
                {"inputs": {"session": [""]}, "signature_name": "recommend"},
            ]
        ),
    ],
    ids=lambda value: str(value)[:40],
)
def test_rest_errors(server, status, body, path):
    reply = post(server, body, path)
    assert (reply.status_code, list(reply.json())) == (status, ["error"])


def test_rest_status_metadata_and_metrics(server, ids):
    def get(path):
        return requests.get(server.rest + path, timeout=30)

    live = next(
        entry for entry in get("/v1/models/nextclick").json()["model_version_status"] if entry["state"] == "AVAILABLE"
    )
    assert live["status"] == {"error_code": "OK", "error_message": ""}
    metadata = get(f"/v1/models/nextclick/versions/{live['version']}/metadata").json()
    assert metadata["model_spec"]["version"] == live["version"] == str(live["version"])
    assert (
        metadata["metadata"]["signature_def"]["signature_def"]["serving_default"]["inputs"]["session"]["dtype"]
        == "DT_STRING"
    )
    assert get("/v1/models/other").status_code == 404
    metrics = get("/monitoring/prometheus/metrics").text
    assert ':tensorflow:serving:request_count{model_name="nextclick",status="OK"}' in metrics
    assert ":tensorflow:serving:request_latency_bucket" in metrics


def test_mixed_requests_at_once_each_get_their_own_answer(server, channel, ids):
    cases = [(ids[:1], 5), (ids[:3], 50), ((ids * 100)[:5000], 20), ([], 1)] * 8

    def ask(case):
        with pytest.raises(grpc.RpcError):
            predict(channel, {"session": [7]})
        return client.recommend(*case).items

    with Client(server.grpc, timeout=30) as client, ThreadPoolExecutor(16) as pool:
        assert list(pool.map(ask, cases)) == [ask(case) for case in cases[:4]] * 8
