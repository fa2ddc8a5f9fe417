"""Draw the IQM of a group's seeds as a line, with a min-max band."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator

from foray.report.loading.series import MAX_PLOT_POINTS, Series
from foray.report.statistics.estimators import compute_iqm

BAND_CAPTION = "Each line is the IQM of a group's seeds, and its band spans their min and max."


def align_curves(curves: list[Series]) -> tuple[np.ndarray, np.ndarray]:
    """Interpolate `curves` onto one grid, and return [N] x and [seeds, N] values.

    The grid covers only the range where all curves have data: the IQM would jump where one ends.
    """
    start, end = max(curve.x[0] for curve in curves), min(curve.x[-1] for curve in curves)
    x = np.unique(np.linspace(start, end, MAX_PLOT_POINTS if start <= end else 0))
    return x, np.array([curve.interpolate(x) for curve in curves])


def draw_band(axes: Axes, x: np.ndarray, values: np.ndarray, style: dict[str, Any]) -> None:
    """Draw the IQM and range of [seeds, N] `values` against [N] `x`."""
    if not len(x):
        return
    marker_style: dict[str, Any] = {"marker": "o" if len(x) == 1 else "", "markersize": 3}
    axes.plot(x, compute_iqm(values), **marker_style | style)
    if len(values) > 1:
        axes.fill_between(x, values.min(0), values.max(0), color=style["color"], alpha=0.16, lw=0)


def format_step_axis(axes: Axes) -> None:
    axes.set_xlabel("Steps")
    axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
