"""Running waiting requests together."""

import asyncio
import queue
import threading
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from nextclick.serving.contract import Arrays
from nextclick.serving.runtime import Runtime


class Job(NamedTuple):
    runtime: Runtime
    signature: str
    inputs: Arrays
    answer: "asyncio.Future[Arrays]"


def _run(jobs: list[Job]) -> list[Arrays | Exception]:
    try:
        merged = {name: np.concatenate([job.inputs[name] for job in jobs]) for name in jobs[0].inputs}
        outputs = jobs[0].runtime.run(jobs[0].signature, merged)
    except Exception as error:
        return [error] if len(jobs) == 1 else [result for job in jobs for result in _run([job])]
    results: list[Arrays | Exception] = []
    start = 0
    for job in jobs:
        end = start + len(job.inputs["session"])
        # As wide as it would have been alone, whatever k the others asked for.
        width = max(1, *job.inputs["k"].tolist()) if "k" in job.inputs else None
        results.append(
            {name: rows[start:end, :width] if rows.ndim > 1 else rows[start:end] for name, rows in outputs.items()}
        )
        start = end
    return results


def _deliver(jobs: list[Job], results: list[Arrays | Exception]) -> None:
    for job, result in zip(jobs, results, strict=True):
        if not job.answer.done():
            job.answer.set_exception(result) if isinstance(result, Exception) else job.answer.set_result(result)


class Batcher:
    """A thread that takes whatever has queued up while it was busy. It never waits for a batch to fill."""

    def __init__(self, max_waiting: int, max_together: int) -> None:
        self._waiting: queue.SimpleQueue[Job] = queue.SimpleQueue()
        self.max_waiting, self.max_together = max_waiting, max_together
        threading.Thread(target=self._work, daemon=True).start()

    def submit(self, runtime: Runtime, signature: str, inputs: Arrays) -> "asyncio.Future[Arrays]":
        """Raises `queue.Full`."""
        if self._waiting.qsize() >= self.max_waiting:
            raise queue.Full
        job = Job(runtime, signature, inputs, asyncio.get_running_loop().create_future())
        self._waiting.put(job)
        return job.answer

    def _work(self) -> None:
        while True:
            self._work_once()  # a function of its own, so that no variable keeps an old version alive

    def _work_once(self) -> None:
        jobs = [self._waiting.get()]
        jobs += [self._waiting.get() for _ in range(min(self._waiting.qsize(), self.max_together - 1))]
        groups = defaultdict(list)
        for job in jobs:
            if not job.answer.cancelled():  # its deadline has passed
                groups[job.runtime, job.signature].append(job)
        for group in groups.values():
            group[0].answer.get_loop().call_soon_threadsafe(_deliver, group, _run(group))
