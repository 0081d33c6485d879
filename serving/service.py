"""What the embedded server does, whichever protocol asks. Statuses and wording follow TF Serving."""

import queue
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import prometheus_client
from grpc import StatusCode
from tensorflow.core.protobuf import error_codes_pb2
from tensorflow_serving.apis import get_model_metadata_pb2, get_model_status_pb2

from nextclick.serving.batcher import Batcher
from nextclick.serving.contract import DEFAULT_SIGNATURE, MAX_REQUEST_BYTES, MAX_REQUEST_ROWS, MODEL_NAME, Arrays
from nextclick.serving.loader import Loader
from nextclick.serving.runtime import Runtime

# Larger requests queue apart, so that a page's request never waits behind a campaign's.
SMALL_ROWS, SMALL_BYTES = 8, 2**16
MICROSECONDS = [250 * 2**power for power in range(16)]


class Refusal(Exception):
    def __init__(self, message: str, code: StatusCode = StatusCode.INVALID_ARGUMENT) -> None:
        super().__init__(message[:500])
        self.code = code


class Service:
    def __init__(self, loader: Loader, max_waiting: int = 1024) -> None:
        self.loader = loader
        self.small, self.large = Batcher(max_waiting, 32), Batcher(max_waiting // 64, 1)
        self.metrics = prometheus_client.CollectorRegistry()
        prometheus_client.ProcessCollector(registry=self.metrics)
        # A gauge, because the library would add `_total` to a counter's name, which TF Serving's does not have.
        self._count = prometheus_client.Gauge(
            ":tensorflow:serving:request_count", "Predict requests", ["model_name", "status"], registry=self.metrics
        )
        self._latency = prometheus_client.Histogram(
            ":tensorflow:serving:request_latency",
            "Of Predict requests, in microseconds",
            ["model_name", "API", "entrypoint"],
            registry=self.metrics,
            buckets=MICROSECONDS,
        )

    @contextmanager
    def measured(self, entrypoint: str) -> Iterator[None]:
        started, status = time.perf_counter(), "INTERNAL"
        try:
            yield
            status = "OK"
        except Refusal as refusal:
            status = refusal.code.name
            raise
        finally:
            self._count.labels(MODEL_NAME, status).inc()
            self._latency.labels(MODEL_NAME, "Predict", entrypoint).observe(1e6 * (time.perf_counter() - started))

    def find(self, model: str, version: int | None, label: str = "") -> Runtime:
        live = self.loader.live
        if not model:
            raise Refusal("Missing ModelSpec")
        if label:
            raise Refusal(f"Unrecognized servable version label: {label}")
        if live is None or model != MODEL_NAME or version not in (None, live.version):
            wanted = f"Latest({model})" if version is None else f"Specific({model}, {version})"
            raise Refusal(f"Servable not found for request: {wanted}", StatusCode.NOT_FOUND)
        return live

    @staticmethod
    def input_types(runtime: Runtime, signature: str) -> dict[str, int]:
        if (signature or DEFAULT_SIGNATURE) not in runtime.input_types:
            raise Refusal(f'Serving signature key "{signature}" not found.', StatusCode.FAILED_PRECONDITION)
        return runtime.input_types[signature or DEFAULT_SIGNATURE]

    @staticmethod
    def check_names(given: Collection[str], wanted: Collection[str]) -> None:
        if set(given) != set(wanted):
            raise Refusal(f"The signature takes the inputs {sorted(wanted)}, and the request has {sorted(given)}.")

    @staticmethod
    def check_rows(name: str, shape: list[int]) -> None:
        if len(shape) != 1 or not 1 <= shape[0] <= MAX_REQUEST_ROWS:
            raise Refusal(
                f"Input {name} must have the shape [batch], with 1 to {MAX_REQUEST_ROWS} rows; it has {shape}."
            )

    async def predict(self, runtime: Runtime, signature: str, inputs: Arrays) -> Arrays:
        rows = len(inputs["session"])
        if any(len(column) != rows for column in inputs.values()):
            raise Refusal("All inputs must have the same number of rows.")
        size = sum(sum(map(len, column)) for column in inputs.values() if column.dtype == object)
        if size > MAX_REQUEST_BYTES:
            raise Refusal(f"The request's ids take more than the limit of {MAX_REQUEST_BYTES} bytes.")
        is_small = rows <= SMALL_ROWS and size <= SMALL_BYTES and signature != "expand"
        try:
            answer = (self.small if is_small else self.large).submit(runtime, signature or DEFAULT_SIGNATURE, inputs)
        except queue.Full:
            raise Refusal("The batch scheduling queue is full", StatusCode.UNAVAILABLE) from None
        return await answer

    def status(self, model: str, version: int | None) -> Any:
        response, live = get_model_status_pb2.GetModelStatusResponse(), self.find(model, None)
        states = get_model_status_pb2.ModelVersionStatus
        for number, failure in sorted((self.loader.failures | {live.version: ""}).items(), reverse=True):
            if version in (None, number):
                entry = response.model_version_status.add(
                    version=number, state=states.END if failure else states.AVAILABLE
                )
                entry.status.error_code = error_codes_pb2.UNKNOWN if failure else error_codes_pb2.OK
                entry.status.error_message = failure
        if not response.model_version_status:
            raise Refusal(f"Could not find version {version} of model {model}", StatusCode.NOT_FOUND)
        return response

    def metadata(self, model: str, version: int | None) -> Any:
        runtime, response = self.find(model, version), get_model_metadata_pb2.GetModelMetadataResponse()
        response.model_spec.name, response.model_spec.version.value = model, runtime.version
        response.metadata["signature_def"].Pack(
            get_model_metadata_pb2.SignatureDefMap(signature_def=runtime.signatures)
        )
        return response
