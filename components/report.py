"""The report: one self-contained page."""

from pathlib import Path

import jinja2

from nextclick.components import charts
from nextclick.components.summaries import PAGE, Evaluated, Ingested, Validated


def _learning_curves(history: list[dict[str, float]]) -> str:
    groups = {"Training loss": ["loss/recommendation"], "First stage on validation data (%)": ["P@20", "MRR@20"]}
    groups = {title: names for title, names in groups.items() if names[0] in history[0]}
    figure, axes = charts.panels(len(groups))
    for panel, (title, names) in zip(axes, groups.items(), strict=True):
        for name in names:
            panel.plot([row["epoch"] for row in history], [row[name] for row in history], "o-", label=name)
        panel.set(title=title, xlabel="Epoch")
        panel.locator_params("x", integer=True)
        if len(names) > 1:
            panel.legend(frameon=False)
    return charts.inline(figure)


def write_report(ingested: Path, validated: Path, evaluated: Path) -> None:
    result = Evaluated.read(evaluated)
    history = result.training.history.get("fit")
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {"n": "{:,}".format, "pc": "{:.2f}".format}
    page = environment.get_template("report.html").render(
        data=Ingested.read(ingested),
        validated=Validated.read(validated),
        result=result,
        curves=_learning_curves(history) if history and "loss/total" in history[0] else None,
    )
    (evaluated / PAGE).write_text(page, encoding="utf-8")
