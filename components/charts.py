"""The look that all charts share."""

import base64
import io

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

COLOURS = ["#2563eb", "#d97706", "#059669", "#dc2626", "#7c3aed", "#64748b"]


def panels(count: int, height: float = 2.8) -> tuple[Figure, list[Axes]]:
    mpl.rcParams["text.parse_math"] = False  # a label is text, dollar signs and all
    figure = Figure(figsize=(4.4 * count, height), layout="constrained")
    axes = list(figure.subplots(1, count, squeeze=False)[0])
    for panel in axes:
        panel.set_prop_cycle(color=COLOURS)
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
        panel.set_axisbelow(True)
    return figure, axes


def inline(figure: Figure) -> str:
    """As the source of an `<img>`, so that the page needs no other file."""
    figure.savefig(buffer := io.BytesIO(), format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()
