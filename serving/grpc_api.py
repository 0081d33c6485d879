"""TF Serving's gRPC protocol."""

from collections.abc import Awaitable, Callable
from typing import Any

import grpc
import numpy as np
from google.protobuf.message import DecodeError
from tensorflow_serving.apis import get_model_metadata_pb2, get_model_status_pb2, predict_pb2

from nextclick.serving import wire
from nextclick.serving.contract import DEFAULT_SIGNATURE
from nextclick.serving.service import Refusal, Service


def _version(spec: Any) -> int | None:
    return spec.version.value if spec.HasField("version") else None


def _handler(request_type: Any, answer: Callable[[Any], Awaitable[Any]]) -> grpc.RpcMethodHandler:
    async def handle(data: bytes, context: grpc.aio.ServicerContext) -> bytes | None:
        try:
            return (await answer(request_type.FromString(data))).SerializeToString()
        except DecodeError:
            await context.abort(grpc.StatusCode.INTERNAL, "Error parsing request")
        except Refusal as refusal:
            await context.abort(refusal.code, str(refusal))
        return None

    return grpc.unary_unary_rpc_method_handler(handle)


def _array(name: str, tensor: Any, dtype: int) -> np.ndarray:
    if tensor.dtype != dtype:
        raise Refusal(f"Expects input {name} to be {wire.TYPES[dtype][1].removesuffix('_val')}.")
    Service.check_rows(name, [dim.size for dim in tensor.tensor_shape.dim])
    try:
        return wire.unpack(tensor)
    except ValueError:
        raise Refusal(f"tensor parsing error: {name}") from None


def add_services(server: grpc.aio.Server, service: Service) -> None:
    async def predict(request: Any) -> Any:
        with service.measured("GRPC"):
            spec = request.model_spec
            runtime = service.find(spec.name, _version(spec), spec.version_label)
            types = service.input_types(runtime, spec.signature_name)
            service.check_names(request.inputs, types)
            inputs = {name: _array(name, request.inputs[name], dtype) for name, dtype in types.items()}
            outputs = await service.predict(runtime, spec.signature_name, inputs)
            if wanted := request.output_filter:
                if len(set(wanted) & set(outputs)) < len(wanted):
                    raise Refusal(f"output_filter must name outputs among {sorted(outputs)}, each once.")
                outputs = {name: outputs[name] for name in wanted}
            response = predict_pb2.PredictResponse()
            response.model_spec.name, response.model_spec.version.value = spec.name, runtime.version
            response.model_spec.signature_name = spec.signature_name or DEFAULT_SIGNATURE
            wire.pack(outputs, response.outputs)
            return response

    async def metadata(request: Any) -> Any:
        if set(request.metadata_field) != {"signature_def"}:
            raise Refusal('GetModelMetadataRequest must specify metadata_field ["signature_def"]')
        return service.metadata(request.model_spec.name, _version(request.model_spec))

    async def status(request: Any) -> Any:
        return service.status(request.model_spec.name, _version(request.model_spec))

    services = {
        "PredictionService": {
            "Predict": _handler(predict_pb2.PredictRequest, predict),
            "GetModelMetadata": _handler(get_model_metadata_pb2.GetModelMetadataRequest, metadata),
        },
        "ModelService": {"GetModelStatus": _handler(get_model_status_pb2.GetModelStatusRequest, status)},
    }
    server.add_generic_rpc_handlers(
        [
            grpc.method_handlers_generic_handler(f"tensorflow.serving.{name}", methods)
            for name, methods in services.items()
        ]
    )
