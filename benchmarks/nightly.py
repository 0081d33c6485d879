"""A week of generated daily logs, with new and retired items: each night's warm run, and a cold run on the last.

Both final models are then scored on the day after, which neither has seen.
"""

from pathlib import Path

from benchmarks import measure
from nextclick.components import gate
from nextclick.components.scoring import Examples
from nextclick.components.shop import Shop
from nextclick.pipeline.api import load_sessions
from nextclick.serving import versions
from nextclick.serving.runtime import Runtime


def main() -> None:
    parser = measure.parser(__doc__, "nightly")
    parser.add_argument("--history", type=int, default=21, help="days of logs before the first night")
    parser.add_argument("--nights", type=int, default=7)
    parser.add_argument("--clicks", type=int, default=20_000, help="a day")
    parser.add_argument("--items", type=int, default=10_000)
    options = parser.parse_args()
    days = [options.out / "logs" / f"day-{day}.csv" for day in range(options.history + options.nights + 1)]
    for day, path in enumerate(days):
        Shop(options.items).write(path, options.clicks, 1, day)
    warm, cold = options.out / "warm", options.out / "cold"

    def night(name: str, out: Path, count: int, fresh: bool) -> None:
        cost = measure.run(out, *days[:count], "--engine", "direct", fresh=fresh)
        measure.row([name, count, f"{measure.result(out).training.seconds:.1f}", f"{cost.seconds:.0f}"])

    measure.header("Run", "Days", "Training, s", "Whole run, s")
    night("cold", warm, options.history, True)
    for count in range(options.history + 1, len(days)):
        night("nightly", warm, count, False)
    night("cold", cold, len(days) - 1, True)

    examples = Examples(load_sessions(days[-1]))
    ranks = [examples.rank(Runtime(versions.newest(out)).run).ranks for out in (warm, cold)]
    print(
        "The nightly model:",
        *gate.judge([gate.Match("the cold one", ranks[0], ranks[1], examples.session)], []).reasons,
    )


if __name__ == "__main__":
    main()
