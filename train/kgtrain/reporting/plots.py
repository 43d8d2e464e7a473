"""The report's figures, as SVG data addresses. Inside an <img>, a name can neither run nor fetch anything."""

import base64
import io
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, ParamSpec

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from kgtrain.runs.history import Validation

COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#666666"]  # Okabe and Ito's, and grey
STYLE: Any = {
    "svg.fonttype": "none",  # the browser draws the text, in any script
    "svg.hashsalt": "kgcomplete",
    "text.parse_math": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}
LONGEST_LABEL = 48

Arguments = ParamSpec("Arguments")


def colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def _label(text: str) -> str:
    text, half = re.sub(r"[\x00-\x1f\ufffe\uffff]", " ", text), LONGEST_LABEL // 2  # XML has no place for these
    return text if len(text) <= LONGEST_LABEL else f"{text[: half - 1]}…{text[-half:]}"


def _as_address(draw: Callable[Arguments, Figure]) -> Callable[Arguments, str]:
    @wraps(draw)
    def drawn(*arguments: Arguments.args, **options: Arguments.kwargs) -> str:
        with matplotlib.rc_context(STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            draw(*arguments, **options).savefig(picture := io.BytesIO(), format="svg", metadata={"Date": None})
        return f"data:image/svg+xml;base64,{base64.b64encode(picture.getvalue()).decode()}"

    return drawn


@_as_address
def curves(histories: Sequence[Sequence[Validation]], metric: str) -> Figure:
    figure = Figure((10, 3))
    validated = any(record.valid_mrr is not None for history in histories for record in history)
    panels = {"loss": "Training loss"} | ({"valid_mrr": f"Validation {metric}, bare model"} if validated else {})
    for axes, (key, title) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items()):
        for number, history in enumerate(histories):
            for phase in dict.fromkeys(record.phase for record in history):
                points = [
                    (r.epoch, getattr(r, key)) for r in history if r.phase == phase and getattr(r, key) is not None
                ]
                axes.plot(*zip(*points), "--" if phase == "high" else "-", marker=".", color=colour(number))
        axes.set(title=title, xlabel="Epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


@_as_address
def bars(by_run: Sequence[Mapping[str, Mapping[str, float]]], key: str, title: str, width: float) -> Figure:
    """A row for each group of the first run, with a bar for each run."""
    groups, thickness = [*by_run[0]], 0.8 / len(by_run)
    figure = Figure((width, 0.9 + len(groups) * (0.16 + 0.12 * len(by_run))))
    axes = figure.subplots()
    for number, found in enumerate(by_run):
        values = [found[name][key] if name in found else np.nan for name in groups]
        drawn = axes.barh(
            np.arange(len(groups)) + thickness * (number + 0.5) - 0.4, values, thickness, color=colour(number)
        )
        axes.bar_label(drawn, fmt="%.2f", fontsize=8, padding=2)
    axes.set_yticks(range(len(groups)), [f"{_label(name)} ({by_run[0][name]['queries']:,})" for name in groups])
    axes.set(title=title, xlim=(0, 1.1), xticks=[0, 0.25, 0.5, 0.75, 1], ylim=(len(groups) - 0.5, -0.5))
    axes.grid(axis="y", visible=False)
    return figure


@_as_address
def scatter(clusters: Mapping[str, Any], title: str) -> Figure:
    figure, points, group = Figure((5, 4.6)), np.array(clusters["points"]), np.array(clusters["group"])
    axes = figure.subplots()
    marks = [
        axes.plot(*points[group == n].T, "os^Dv"[n % 5], color=colour(n), markersize=4)[0] for n in np.unique(group)
    ]
    axes.set(title=f"{_label(title)}: NMI {clusters['nmi']:.2f}", xticks=[], yticks=[])
    figure.legend(marks, [*map(_label, clusters["queries"])], loc="outside lower center", fontsize=8)
    return figure
