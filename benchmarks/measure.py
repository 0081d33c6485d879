"""What the benchmarks share."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from nextclick.components.summaries import Evaluated

NEXTCLICK = Path(sys.executable).with_name("nextclick")


class Cost(NamedTuple):
    seconds: float
    gigabytes: float  # peak resident memory
    output: str


class Server(NamedTuple):
    grpc: str
    rest: str
    process: subprocess.Popen[str] | None = None


def parser(description: str | None, name: str) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--out", type=Path, default=Path("out") / name, help="a scratch folder")
    return options


def timed(*command: object) -> Cost:
    started = time.perf_counter()
    process = subprocess.Popen([str(part) for part in command], stdout=subprocess.PIPE, text=True)
    output = process.stdout.read() if process.stdout else ""
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{output}\nFailed: {command}")
    return Cost(time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e9, output)


def run(out: Path, *arguments: object, command: str = "run", fresh: bool = True) -> Cost:
    """A `nextclick` command in a process of its own; if `fresh`, with nothing to reuse."""
    if fresh and (out / "work").is_dir():
        shutil.rmtree(out)
    return timed(NEXTCLICK, command, *arguments, "--out", out)


@contextmanager
def serving(folder: Path) -> Iterator[Server]:
    """The embedded server, in a process of its own."""
    command = [str(NEXTCLICK), "serve", str(folder), "--port", "0", "--rest-port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            announced = (re.search(r"gRPC on (\S+), REST on (\S+)", line) for line in server.stdout or ())
            found = next(filter(None, announced))
            yield Server(found[1], found[2], server)
        finally:
            server.terminate()
            server.communicate(timeout=30)


def result(out: Path) -> Evaluated:
    return Evaluated.read(out / "report")


def speed(evaluated: Evaluated) -> float:
    """Examples a second in the median epoch."""
    rates = sorted(epoch["examples_per_second"] for epoch in evaluated.training.history["fit"])
    return rates[len(rates) // 2]


def split_options(folder: Path) -> list[object]:
    """For a published split. RetailRocket's published scores leave out one-click prefixes."""
    protocol = ["--set", f"evaluation.min_prefix={2 if folder.name == 'retailrocket' else 1}"]
    return [folder / "train.txt.gz", "--format", "sessions", "--test", folder / "test.txt.gz", "--no-gate", *protocol]


def row(cells: Iterable[object]) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*names: str) -> None:
    row(names)
    row(["---"] * len(names))
