"""TF Serving's REST protocol, and its metrics page."""

import base64
import json
from collections.abc import Awaitable, Callable
from typing import Any

import numpy as np
import prometheus_client
from aiohttp import web
from google.protobuf.json_format import MessageToDict
from grpc import StatusCode

from nextclick.serving import wire
from nextclick.serving.contract import MAX_REQUEST_BYTES, METRICS_PATH
from nextclick.serving.service import Refusal, Service

HTTP_STATUS = {StatusCode.NOT_FOUND: 404, StatusCode.UNAVAILABLE: 503}
JSON_TYPES = {"string_val": str, "int_val": int, "bool_val": bool}
MODEL = r"/v1/models/{model:[^/:]+}"


@web.middleware
async def _errors(request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]) -> Any:
    try:
        return await handler(request)
    except Refusal as refusal:
        return web.json_response({"error": str(refusal)}, status=HTTP_STATUS.get(refusal.code, 400))
    except web.HTTPClientError as error:
        if error.status == 404 and not request.path.startswith("/v1/"):
            return web.json_response({"error": "Not found"}, status=404)
        return web.json_response({"error": f"Malformed request: {error.text}"}, status=400)


def _columns(body: Any, names: list[str]) -> dict[str, Any]:
    """`instances` by row or `inputs` by column, as lists by name. A lone input may leave its name out."""

    def named(value: Any) -> dict[str, Any]:
        is_named = isinstance(value, dict) and "b64" not in value
        return value if is_named or len(names) > 1 else {names[0]: value}

    if "inputs" in body:
        columns = named(body["inputs"])
        columns = {name: columns[name] for name in names if name in columns} if isinstance(columns, dict) else {}
        Service.check_names(columns, names)
        return columns
    if not isinstance(body["instances"], list):
        raise Refusal("Expecting 'instances' to be a list.")
    Service.check_rows("instances", [len(body["instances"])])
    rows = [named(row) for row in body["instances"]]
    for row in rows:
        Service.check_names(row if isinstance(row, dict) else [], names)
    return {name: [row[name] for row in rows] for name in names}


def _array(name: str, values: Any, dtype: int) -> np.ndarray:
    Service.check_rows(name, [len(values)] if isinstance(values, list) else [])
    numpy_type, field = wire.TYPES[dtype]

    def convert(value: Any) -> Any:
        if field == "string_val" and isinstance(value, dict):
            return base64.b64decode(value["b64"], validate=True)
        if type(value) is not JSON_TYPES[field]:
            raise TypeError
        return value.encode() if isinstance(value, str) else value

    try:
        return np.array([convert(value) for value in values], numpy_type)
    except (KeyError, OverflowError, TypeError, ValueError):
        raise Refusal(
            f"A JSON value of input {name} is not of the expected type: {field.removesuffix('_val')}."
        ) from None


def _spec(request: web.Request) -> tuple[str, int | None]:
    version = request.match_info.get("version")
    return request.match_info["model"], None if version is None else int(version)


def _message(message: Any) -> dict[str, Any]:
    return MessageToDict(message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True)


def application(service: Service) -> web.Application:
    async def predict(request: web.Request) -> web.Response:
        with service.measured("REST"):
            if (request.content_length or 0) > MAX_REQUEST_BYTES:
                raise Refusal(f"The request is larger than the limit of {MAX_REQUEST_BYTES} bytes.")
            try:
                body = json.loads(await request.read())
            except (ValueError, RecursionError) as error:
                raise Refusal(f"JSON Parse error: {error}") from None
            if not isinstance(body, dict) or ("instances" in body) == ("inputs" in body):
                raise Refusal("The request must be an object with either 'instances' or 'inputs'.")
            if not isinstance(signature := body.get("signature_name", ""), str):
                raise Refusal("'signature_name' must be a string.")
            runtime = service.find(*_spec(request))
            types = service.input_types(runtime, signature)
            inputs = {name: _array(name, values, types[name]) for name, values in _columns(body, list(types)).items()}
            outputs = {
                name: rows.tolist() for name, rows in (await service.predict(runtime, signature, inputs)).items()
            }
            outputs["items"] = [[item.decode() for item in row] for row in outputs["items"]]
            if "inputs" in body:
                return web.json_response({"outputs": outputs})
            rows = zip(*outputs.values(), strict=True)
            return web.json_response({"predictions": [dict(zip(outputs, row, strict=True)) for row in rows]})

    async def status(request: web.Request) -> web.Response:
        return web.json_response(_message(service.status(*_spec(request))))

    async def metadata(request: web.Request) -> web.Response:
        answer = _message(service.metadata(*_spec(request)))
        del answer["metadata"]["signature_def"]["@type"]
        return web.json_response(answer)

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=prometheus_client.generate_latest(service.metrics), content_type="text/plain")

    app = web.Application(middlewares=[_errors], client_max_size=MAX_REQUEST_BYTES)
    for path in (MODEL, MODEL + r"/versions/{version:[0-9]{1,18}}"):
        app.add_routes(
            [web.post(path + ":predict", predict), web.get(path, status), web.get(path + "/metadata", metadata)]
        )
    app.add_routes([web.get(METRICS_PATH, metrics)])
    return app
