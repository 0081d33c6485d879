"""Each model's training speed on a split, from a few seconds of steps."""

import time
from contextlib import suppress
from pathlib import Path

import numpy as np

from benchmarks import measure
from nextclick.models.hypergraph import Hypergraph
from nextclick.models.network import Network
from nextclick.models.sessions import Sessions
from nextclick.models.settings import MODELS, ModelSettings
from nextclick.models.training import Trainer, Watcher
from nextclick.pipeline.api import load_sessions

UNTIMED_STEPS = 3  # tracing and warming up


class Stopwatch(Watcher):
    def __init__(self, seconds: float) -> None:
        self.seconds, self.times = seconds, list[float]()

    def advance(self, steps: int) -> None:
        self.times += [time.perf_counter()] * steps
        if len(self.times) > UNTIMED_STEPS and self.times[-1] - self.times[UNTIMED_STEPS - 1] > self.seconds:
            raise TimeoutError

    @property
    def steps_a_second(self) -> float:
        return (len(self.times) - UNTIMED_STEPS) / (self.times[-1] - self.times[UNTIMED_STEPS - 1])


def main() -> None:
    parser = measure.parser(__doc__, "speed")
    parser.add_argument("split", type=Path, help="a folder with train.txt.gz")
    parser.add_argument("--seconds", type=float, default=5, help="for each model")
    options = parser.parse_args()
    lists = load_sessions(options.split / "train.txt.gz", format="sessions")
    ids, items = np.unique(np.concatenate(lists), return_inverse=True)
    sessions = Sessions(items.astype(np.int32), np.array([len(session) for session in lists]))
    graph = Hypergraph(sessions.incidence(len(ids)))
    measure.header("Model", "Examples/s")
    for settings in (ModelSettings(name=name) for name in MODELS):
        if settings.learns:
            trainer = Trainer(Network(settings, len(ids)), sessions, graph, stopwatch := Stopwatch(options.seconds))
            with suppress(TimeoutError):
                trainer.fit("speed", [np.arange(len(sessions))], settings.learning_rate, dict)
            measure.row([settings.name, f"{stopwatch.steps_a_second * trainer.batch_size:,.0f}"])


if __name__ == "__main__":
    main()
