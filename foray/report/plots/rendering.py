"""The shared plot style and layout, and rendering to PNG, PDF and SVG."""

import io
import math
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from foray.report.formatting import format_count
from foray.report.loading.grouping import EnvResults, RunGroup
from foray.report.output import GENERATOR_MARKER

_WIDTH_INCHES = 7.0
"""The text width of a two-column paper."""
_DOTS_PER_INCH = 240
_LEGEND_WIDTH_CHARACTERS = 112
# The first six are from Okabe and Ito's colorblind-safe palette.
_COLORS = [
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"),
    *("#222222", "#882255", "#999933", "#7b61c9"),
]
_LINE_STYLES = ["-", "--", "-.", ":"]
_RC_PARAMS = {
    "font.size": 8,
    "axes.titlesize": 8.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e5e7eb",
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.4,
    "legend.frameon": False,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    # A $ in a label is literal, not a math delimiter.
    "text.parse_math": False,
    # Publishers reject the default, Type 3 fonts.
    "pdf.fonttype": 42,
    # Element ids are otherwise random, so equal plots would give different files.
    "svg.hashsalt": "foray",
}


@dataclass(frozen=True)
class RenderedPlot:
    name: str
    title: str
    caption: str
    png: bytes
    pdf: bytes
    svg: bytes


def use_paper_style() -> AbstractContextManager[None]:
    return matplotlib.style.context(["default", _RC_PARAMS])


def get_group_style(env_results: EnvResults, group: RunGroup) -> dict[str, Any]:
    cycle, color_index = divmod(env_results.groups.index(group), len(_COLORS))
    return {"color": _COLORS[color_index], "linestyle": _LINE_STYLES[cycle % len(_LINE_STYLES)]}


def make_subplots(count: int, max_columns: int, row_height: float) -> tuple[Figure, list[Axes]]:
    columns = min(max_columns, count)
    rows = math.ceil(count / columns)
    figure = Figure((_WIDTH_INCHES, rows * row_height), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def add_legend(figure: Figure, env_results: EnvResults, groups: list[RunGroup]) -> None:
    labels = [
        f"{group.label} ({format_count(len(group.plotted_runs), 'seed')})" for group in groups
    ]
    columns = max(1, min(len(labels), _LEGEND_WIDTH_CHARACTERS // (max(map(len, labels)) + 8)))
    figure.set_figheight(figure.get_figheight() + 0.1 + 0.17 * math.ceil(len(labels) / columns))
    lines = [Line2D([], [], **get_group_style(env_results, group)) for group in groups]
    figure.legend(lines, labels, loc="outside lower center", ncols=columns)


def render_plot(figure: Figure, name: str, title: str, caption: str) -> RenderedPlot:
    png, pdf, svg = io.BytesIO(), io.BytesIO(), io.BytesIO()
    # Run the layout engine once, not once per format.
    figure.get_layout_engine().execute(figure)  # type: ignore[union-attr]
    figure.set_layout_engine(None)
    figure.savefig(png, format="png", dpi=_DOTS_PER_INCH, metadata={"Software": GENERATOR_MARKER})
    figure.savefig(pdf, format="pdf", metadata={"Creator": GENERATOR_MARKER, "CreationDate": None})
    figure.savefig(svg, format="svg", metadata={"Creator": GENERATOR_MARKER, "Date": None})
    return RenderedPlot(name, title, caption, png.getvalue(), pdf.getvalue(), svg.getvalue())
