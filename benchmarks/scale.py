"""Time and memory as a generated log grows: `nextclick prepare` beside a plain pandas script, or the whole run."""

import sys
from pathlib import Path

from benchmarks import measure
from nextclick.components.shop import Shop


def main() -> None:
    parser = measure.parser(__doc__, "scale")
    parser.add_argument("command", choices=["prepare", "run"])
    parser.add_argument("--sizes", nargs="+", default=["1000000:10000", "10000000:100000"], metavar="CLICKS:ITEMS")
    options, more = parser.parse_known_args()
    measure.header("Clicks", "Items", "What", "Seconds", "Clicks/s", "GB")
    for clicks, items in (map(int, size.split(":")) for size in options.sizes):
        log, out = options.out / f"{clicks}-{items}.csv", options.out / f"{clicks}-{items}"
        if not log.exists():
            Shop(items).write(log, clicks)
        if options.command == "run":
            costs = {"run": measure.run(out, log, *more)}
        else:
            direct, script = ["--engine", "direct", *more], Path(__file__).with_name("pandas_prepare.py")
            costs = {
                "prepare, direct, no item-to-item tables": measure.run(
                    out, log, *direct, "--model", "bchrec", command="prepare"
                ),
                "prepare, direct": measure.run(out, log, *direct, command="prepare"),
                "prepare, TFX": measure.run(out, log, *more, command="prepare"),
                "pandas, no item-to-item tables": measure.timed(sys.executable, "-I", script, log, options.out),
            }
        for name, cost in costs.items():
            figures = [f"{cost.seconds:.1f}", f"{clicks / cost.seconds:,.0f}", f"{cost.gigabytes:.1f}"]
            measure.row([f"{clicks:,}", f"{items:,}", name, *figures])


if __name__ == "__main__":
    main()
