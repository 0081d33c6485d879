"""A grid of models and settings on one data set, as a table and plots."""

import csv
import io
import re
from pathlib import Path
from typing import Any

from pydantic import Field

from nextclick.components import charts, console
from nextclick.components.summaries import Evaluated, Scores
from nextclick.components.workspace import fingerprint, write_whole
from nextclick.models.settings import Settings
from nextclick.pipeline import engines
from nextclick.pipeline.config import Config, checked, merged, read_yaml
from nextclick.pipeline.definition import Run
from nextclick.serving.errors import UserError

SHOWN = ("P@20", "MRR@20")
SLICES = ("short session (up to 5 clicks)", "long session", "repeat target", "new target")


class Group(Settings):
    """One plot: named `variants` of `base`, as points, or each value of the one setting in `vary`, as a line."""

    base: dict[str, Any] = Field({})
    variants: dict[str, dict[str, Any]] = Field({})
    vary: dict[str, list[Any]] = Field({}, max_length=1)

    @property
    def cells(self) -> dict[str, dict[str, Any]]:
        varied = {f"{key}={value}": {key: value} for key, values in self.vary.items() for value in values}
        return {label: self.base | cell for label, cell in (self.variants | varied or {"base": {}}).items()}


class Grid(Settings):
    groups: dict[str, Group] = Field(min_length=1)


def _result(config: Config) -> Evaluated:
    """Each result is kept under a fingerprint of what it depends on, so a stopped grid goes on where it was."""
    folder = config.out / "results" / fingerprint(Run(config).data, config.model, config.evaluation)
    if not (folder / Evaluated.file).exists():
        cold = config.model_copy(update={"push": config.push.model_copy(update={"warm_start": False})})
        evaluated = engines.run(cold, "direct", "evaluate")["evaluate"]
        write_whole(folder / Evaluated.file, (evaluated / Evaluated.file).read_bytes())
    return Evaluated.read(folder)


def _scores(result: Evaluated) -> Scores:
    if scores := result.test or result.holdout:
        return scores
    raise UserError("No session is held out, so there is nothing to compare. Give --test FILE, or use a longer log.")


def _row(result: Evaluated) -> dict[str, str]:
    scores = _scores(result)
    row = {
        name: f"{scores.metrics[name]:.2f} ({low:.1f} to {high:.1f})"
        for name in SHOWN
        for low, high in [scores.intervals[name]]
    }
    for name in SLICES:
        found = scores.slices.get(name)
        row[name.split(" (")[0]] = " / ".join(f"{found.metrics['model'][m]:.2f}" for m in SHOWN) if found else ""
    return row | {"training, s": f"{result.training.seconds:.0f}"}


def _plot(title: str, results: dict[str, Evaluated], as_line: bool, path: Path) -> None:
    scores, places = [_scores(result) for result in results.values()], range(len(results))
    figure, axes = charts.panels(3, 3.6)
    style = "o-" if as_line else "o"
    for panel, name in zip(axes, SHOWN, strict=False):
        errors = [[abs(s.intervals[name][side] - s.metrics[name]) for s in scores] for side in (0, 1)]
        panel.errorbar(places, [s.metrics[name] for s in scores], errors, fmt=style, capsize=3)
        panel.set_title(f"{title}: {name}")
    for name in SLICES[:2]:
        values = [s.slices[name].metrics["model"]["P@20"] if name in s.slices else float("nan") for s in scores]
        axes[2].plot(places, values, style, label=name)
    axes[2].set_title("P@20 by session length")
    axes[2].legend(frameon=False)
    for panel in axes:
        panel.set_xticks(places, list(results), rotation=30, ha="right")
    figure.savefig(path, dpi=110)


def run_grid(grid_file: Path, values: dict[str, Any]) -> None:
    """`values` is the config that each cell's model settings are laid over."""
    groups = checked(Grid, read_yaml(grid_file)).groups
    configs = {
        title: {label: checked(Config, merged(values, {"model": cell})) for label, cell in group.cells.items()}
        for title, group in groups.items()
    }
    out, lines, rows = Path(values["out"]), [], []
    for title, cells in configs.items():
        results = {}
        for label, config in cells.items():
            console.say(f"== {title}: {label}")
            results[label] = result = _result(config)
            bounds = {
                f"{m} {side}": v
                for m, pair in _scores(result).intervals.items()
                for side, v in zip(("low", "high"), pair, strict=True)
            }
            rows.append(
                {"group": title, "variant": label, **result.metrics, **bounds, "seconds": result.training.seconds}
            )
        table = [{"variant": label} | _row(result) for label, result in results.items()]
        cells_of = [table[0], ["---"] * len(table[0]), *(row.values() for row in table)]
        lines += [
            f"## {title}",
            "",
            *("| " + " | ".join(c.replace("|", "\\|") for c in row) + " |" for row in cells_of),
            "",
        ]
        _plot(title, results, bool(groups[title].vary), out / f"{re.sub(r'[^0-9a-z]+', '-', title.lower())}.png")

        writer = csv.DictWriter(text := io.StringIO(), rows[0])
        writer.writeheader()
        writer.writerows(rows)
        write_whole(out / "results.csv", text.getvalue().encode())
        write_whole(out / "results.md", "\n".join(lines).encode())
    console.say("\n".join([*lines, f"The table and the plots are in {out}"]))
