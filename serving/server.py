"""The embedded server, for a laptop or a small shop. Production should use TF Serving itself."""

import asyncio
import gc
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

import grpc
import uvloop
from aiohttp import web

from nextclick.serving import grpc_api, rest_api
from nextclick.serving.contract import MAX_REQUEST_BYTES, MODEL_NAME
from nextclick.serving.errors import UserError, printable
from nextclick.serving.loader import Loader
from nextclick.serving.service import Service

POLL_SECONDS, GRACE_SECONDS = 1.0, 10.0


def _tell(text: str) -> None:
    print(printable(text), flush=True)


async def _serve(loader: Loader, host: str, port: int, rest_port: int) -> None:
    service, stopping = Service(loader), asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    # By default gRPC would share a busy port with whoever has it, and split the requests between them.
    server = grpc.aio.server(options=[("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", MAX_REQUEST_BYTES)])
    grpc_api.add_services(server, service)
    runner = web.AppRunner(rest_api.application(service), access_log=None, shutdown_timeout=GRACE_SECONDS)
    await runner.setup()
    address = f"[{host}]" if ":" in host else host
    try:
        if port:  # so that a taken port is found by Python, before gRPC writes its own message
            socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
        port = server.add_insecure_port(f"{address}:{port}")
        await web.TCPSite(runner, host, rest_port, backlog=1024).start()
    except (RuntimeError, OSError):
        raise UserError(
            f"Cannot listen on {host} at ports {port} and {rest_port}. If one is taken, choose --port or --rest-port."
        ) from None
    await server.start()
    _tell(f"Model `{MODEL_NAME}`: gRPC on {address}:{port}, REST on http://{address}:{runner.addresses[0][1]}")
    while not stopping.is_set():
        await asyncio.to_thread(loader.poll)
        with suppress(TimeoutError):
            await asyncio.wait_for(stopping.wait(), POLL_SECONDS)
    await asyncio.gather(server.stop(GRACE_SECONDS), runner.cleanup())
    _tell("Stopped.")


def load(base: Path) -> Loader:
    # Two pauses that would set the tail latency: the collector walking TensorFlow's million objects, and a thread
    # waiting Python's default 5 ms for its turn.
    gc.freeze()
    gc.set_threshold(1000)
    sys.setswitchinterval(0.0002)
    loader = Loader(base, _tell)
    loader.poll()
    if loader.live is None:
        raise UserError(f"No version in {base} loads. Name a run's folder, or push a model with `nextclick run`.")
    return loader


def serve(loader: Loader, host: str, port: int, rest_port: int) -> None:
    """Serves until SIGINT or SIGTERM, and then finishes the requests it has taken."""
    uvloop.run(_serve(loader, host, port, rest_port))
