"""A pushed model's latency: inside the C++ runtime, and through the embedded server at fixed arrival rates."""

import asyncio
import gc
import json
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

import aiohttp
import grpc
import numpy as np
import uvloop

from benchmarks import measure
from nextclick.components.records import read_part
from nextclick.serving import contract, versions, wire
from nextclick.serving.runtime import Runtime

TIMEOUT = 5.0


def real_prefixes(folder: Path) -> list[list[str]]:
    sessions = read_part(next(folder.glob("work/ingest/*")), "holdout").lists()
    prefixes = [session[:end] for session in sessions for end in range(1, len(session))]
    return [prefixes[number] for number in np.random.default_rng(0).permutation(len(prefixes))[:4000]]


def percentiles(seconds: list[float]) -> list[str]:
    return [f"{1000 * value:.1f}" for value in np.percentile(seconds, [50, 90, 99])]


def in_process(folder: Path, prefixes: list[list[str]]) -> None:
    with Runtime(versions.newest(folder), inline=True) as runtime:
        runtime.warm_up()
        took = []
        for inputs in [contract.request([prefix]) for prefix in prefixes[:1000]]:
            started = time.perf_counter()
            runtime.run("recommend", inputs)
            took.append(time.perf_counter() - started)
    measure.row([runtime.description.items, "model, one session", "", *percentiles(took), 0])
    with Runtime(versions.newest(folder)) as runtime:
        runtime.warm_up()
        started = time.perf_counter()
        runtime.run("recommend", contract.request(prefixes))
        rate = len(prefixes) / (time.perf_counter() - started)
    measure.row([runtime.description.items, "model, in batches", f"{rate:,.0f}", "", "", "", 0])


async def at_fixed_rate(send: Callable[[int], Awaitable[object]], rate: int, seconds: float) -> tuple[list[float], int]:
    """Latency counts from when a request was due, so a slow server cannot hide its queue by slowing the sender."""
    took, failed, count = list[float](), 0, int(rate * seconds)

    async def one(number: int, due: float) -> None:
        nonlocal failed
        try:
            await send(number)
        except (grpc.RpcError, aiohttp.ClientError, TimeoutError):
            failed += 1
        took.append(time.perf_counter() - due)

    start = time.perf_counter()
    async with asyncio.TaskGroup() as tasks:
        for number in range(count):
            if (early := start + number / rate - time.perf_counter()) > 0:
                await asyncio.sleep(early)
            tasks.create_task(one(number, min(start + number / rate, time.perf_counter())))
    return took, failed


async def through_server(
    address: str, url: str, prefixes: list[list[str]], items: int, rates: list[int], seconds: float
) -> None:
    messages = [
        wire.predict_request("recommend", contract.request([prefix])).SerializeToString() for prefix in prefixes
    ]
    row = {"k": 20, "deny": "", "allow": "", "exclude_seen": False}
    bodies = [
        json.dumps({"signature_name": "recommend", "instances": [row | {"session": "\t".join(p)}]}) for p in prefixes
    ]
    async with grpc.aio.insecure_channel(address) as channel, aiohttp.ClientSession(raise_for_status=True) as http:
        predict = channel.unary_unary(wire.PREDICT)

        async def by_grpc(number: int) -> object:
            return await predict(messages[number % len(messages)], timeout=TIMEOUT)

        async def by_rest(number: int) -> object:
            async with asyncio.timeout(TIMEOUT), http.post(url, data=bodies[number % len(bodies)]) as response:
                return await response.read()

        for name, send in (("gRPC", by_grpc), ("REST", by_rest)):
            await at_fixed_rate(send, rates[0], 0.5)
            for rate in rates:
                took, failed = await at_fixed_rate(send, rate, seconds)
                measure.row([items, name, f"{rate:,}", *percentiles(took), failed])


def main() -> None:
    parser = measure.parser(__doc__, "latency")
    parser.add_argument("folder", type=Path, help="a run's folder")
    parser.add_argument("--rates", nargs="+", type=int, default=[1000, 2000], help="requests a second")
    parser.add_argument("--seconds", type=float, default=10)
    options = parser.parse_args()
    prefixes, items = real_prefixes(options.folder), versions.describe(versions.newest(options.folder)).items
    measure.header("Items", "Through", "Sessions/s", "p50, ms", "p90, ms", "p99, ms", "Failed")
    in_process(options.folder, prefixes)
    gc.collect()
    gc.freeze()  # or the sender's own collections would be charged to the server
    with measure.serving(options.folder) as (address, rest, _):
        url = f"{rest}/v1/models/{contract.MODEL_NAME}:predict"
        uvloop.run(through_server(address, url, prefixes, items, options.rates, options.seconds))


if __name__ == "__main__":
    main()
