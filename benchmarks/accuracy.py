"""A whole `nextclick run` on published splits: accuracy through the export, time and memory."""

from pathlib import Path

from benchmarks import measure


def main() -> None:
    parser = measure.parser(__doc__, "accuracy")
    parser.add_argument("splits", nargs="+", type=Path, help="folders with train.txt.gz and test.txt.gz")
    parser.add_argument("--model", default="hybrid")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    options, more = parser.parse_known_args()
    measure.header(
        "Split", "Model", "Seed", "P@20 / MRR@20", "Repeat targets", "New targets", "Examples/s", "Run, s", "GB"
    )
    for split in options.splits:
        for seed in options.seeds:
            out = options.out / f"{split.name}-{options.model}-{seed}"
            cost = measure.run(
                out, *measure.split_options(split), "--model", options.model, "--set", f"seed={seed}", *more
            )
            result = measure.result(out)
            assert result.test
            parts = [
                result.metrics,
                *(result.test.slices[name].metrics["model"] for name in ("repeat target", "new target")),
            ]
            scores = [f"{part['P@20']:.2f} / {part['MRR@20']:.2f}" for part in parts]
            costs = [f"{measure.speed(result):,.0f}", f"{cost.seconds:.0f}", f"{cost.gigabytes:.1f}"]
            measure.row([split.name, options.model, seed, *scores, *costs])


if __name__ == "__main__":
    main()
