"""The plots in a video frame.

Each has `artists`, which change with every frame, and an `update` method that returns whether the
axis limits changed too, which is rare.
"""

from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes

WINDOW_STEPS = 150
# The Okabe-Ito palette, which is colorblind-safe.
COLORS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7")
GRAY = "#B8B8B8"


def _update_limits(limits: tuple[float, float], low: float, high: float) -> tuple[float, float]:
    """Return new limits, unless `limits` contain [low, high] and are under 4 times as wide."""
    span = high - low or abs(high) or 1
    is_suitable = limits[0] <= low and high <= limits[1] and limits[1] - limits[0] < 4 * span
    return limits if is_suitable else (low and low - span / 4, high + span / 4)


class ScrollingPlot:
    """A line plot of the last `WINDOW_STEPS` steps, with the current step at the right."""

    def __init__(self, axes: Axes, labels: Sequence[str], colors: Any = COLORS) -> None:
        self._axes, self._values = axes, np.full((len(labels), WINDOW_STEPS + 1), np.nan)
        if len(labels) > len(colors):
            colors = colormaps["viridis"](np.linspace(0, 0.9, len(labels)))
        style: Any = {"linewidth": 1.6, "marker": "o", "markersize": 5, "markevery": [WINDOW_STEPS]}
        self._lines = [
            axes.plot(range(WINDOW_STEPS, -1, -1), series, color=color, label=label, **style)[0]
            for series, color, label in zip(self._values, colors, labels, strict=False)
        ]
        # The first line is drawn last, on top.
        self.artists: Sequence[Artist] = self._lines[::-1]
        axes.set(xlim=(WINDOW_STEPS, -2), ylim=(0, 1))
        axes.grid(axis="y", color="#E8E8E8")
        axes.ticklabel_format(axis="y", scilimits=(-4, 5), useOffset=False)
        if len(labels) > 1:
            is_abbreviated = len(labels) > (2 if max(map(len, labels)) > 15 else 4)
            axes.legend(
                handles=[self._lines[0], self._lines[-1]] if is_abbreviated else self._lines,
                loc="lower left",
                bbox_to_anchor=(0, 1),
                ncols=4,
            )

    def update(self, values: Sequence[float]) -> bool:
        """Append one value to each line, and return whether the axis limits changed."""
        self._values = np.column_stack([self._values[:, 1:], values])
        for line, series in zip(self._lines, self._values, strict=True):
            line.set_ydata(series)
        finite_values, old_limits = self._values[np.isfinite(self._values)], self._axes.get_ylim()
        low, high = finite_values.min(initial=0), finite_values.max(initial=0)
        return self._axes.set_ylim(_update_limits(old_limits, low, high)) != old_limits


class ActionValueBars:
    """A bar chart of the Q-values minus their mean, which is far larger than their differences."""

    def __init__(self, axes: Axes, labels: Sequence[str]) -> None:
        self._axes, self._bars = axes, axes.barh(range(len(labels)), 0, height=0.7)
        self._action_highlight = axes.axhspan(0, 1, color=COLORS[0], alpha=0.12, linewidth=0)
        self._max_offsets: deque[float] = deque(maxlen=WINDOW_STEPS // 5)
        self.artists: Sequence[Artist] = [self._action_highlight, *self._bars]
        axes.set_yticks(range(len(labels)), labels, fontsize=min(9, 115 / len(labels)))
        axes.set(xlim=(-1, 1), ylim=(len(labels) - 0.5, -0.5))
        axes.tick_params(axis="y", length=0)
        axes.tick_params(axis="x", labelsize=9)
        axes.locator_params(axis="x", nbins=3, symmetric=True)
        axes.spines["left"].set_visible(False)
        axes.axvline(0, color="#555555", linewidth=0.8)
        axes.set_xlabel("Blue: the action taken", fontsize=9, labelpad=2)

    def update(self, q_values: np.ndarray, action: int) -> bool:
        """Show `q_values` [actions] and the `action` taken. Return whether the limits changed."""
        offsets = q_values - q_values.mean()
        for index, (bar, offset) in enumerate(zip(self._bars, offsets, strict=True)):
            bar.set(width=offset, color=COLORS[0] if index == action else GRAY)
        self._action_highlight.set_y(action - 0.5)
        self._max_offsets.append(float(np.abs(offsets).max()))
        old_limits = self._axes.get_xlim()
        _, limit = _update_limits((0, old_limits[1]), 0, max(self._max_offsets))
        return self._axes.set_xlim(-limit, limit) != old_limits
