"""Heatmaps of the maze cells that the agents visited."""

import textwrap
from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from actors.envs.backends.dmlab import NAV_MAZE, NAV_MAZE_GRIDS
from actors.envs.maze import layout
from cluster.monitoring.records import SCORE_WINDOW_EPISODES
from foray.report.loading.grouping import EnvResults, RunGroup
from foray.report.plots.rendering import RenderedPlot, make_subplots, render_plot

_BUILT_IN_MAZE_ID = "foray/RandomGoalMaze-v0"


def plot_coverage(env_results: EnvResults) -> Iterator[RenderedPlot]:
    if not (shape := _get_maze_shape(env_results.env_id)):
        return
    step = env_results.common_step
    heatmaps = {
        group.label: heatmap
        for group in env_results.groups
        if (heatmap := _compute_coverage(group, step, shape)) is not None
    }
    if not heatmaps:
        return
    columns = 2 if len(heatmaps) in (2, 4) else min(3, len(heatmaps))
    row_height = 0.45 + min(2.4, 6 / columns * shape[0] / shape[1])
    figure, all_axes = make_subplots(len(heatmaps), columns, row_height)
    for axes, (label, heatmap) in zip(all_axes, heatmaps.items(), strict=True):
        mesh = axes.pcolormesh(heatmap, cmap="YlGnBu", vmin=0, vmax=1)
        if env_results.env_id == _BUILT_IN_MAZE_ID:
            _draw_walls(axes)
        axes.set(title=textwrap.fill(label, 90 // columns), aspect="equal")
        axes.set(xlim=(-0.1, shape[1] + 0.1), ylim=(shape[0] + 0.1, -0.1))
        axes.set_axis_off()
    figure.colorbar(
        mesh, ax=all_axes, label="Episodes", format=PercentFormatter(1), shrink=0.8, pad=0.02
    )
    caption = (
        f"The fraction of the last {SCORE_WINDOW_EPISODES} episodes before step {step:,} in which "
        "the agent visited each cell, averaged over a group's seeds."
    )
    yield render_plot(figure, "coverage", "Maze coverage", caption)


def _get_maze_shape(env_id: str) -> tuple[int, int] | None:
    """Return (rows, columns), or None if the environment is not a known maze."""
    if env_id == _BUILT_IN_MAZE_ID:
        return layout.ROWS, layout.COLUMNS
    match = NAV_MAZE.fullmatch(env_id.removeprefix("dmlab/"))
    return NAV_MAZE_GRIDS[match[1]] if match else None


def _compute_coverage(group: RunGroup, step: int, shape: tuple[int, int]) -> np.ndarray | None:
    """Return the [rows, columns] fraction of recent episodes that visited each cell."""
    cells, seed_fractions = np.arange(shape[0] * shape[1]), []
    for run in group.compared_runs:
        episodes = [episode for episode in run.read_last_episodes(step) if "cells" in episode]
        if visits := [np.isin(cells, episode["cells"]) for episode in episodes]:
            seed_fractions.append(np.mean(visits, axis=0))
    return np.mean(seed_fractions, axis=0).reshape(shape) if seed_fractions else None


def _draw_walls(axes: Axes) -> None:
    style = {"color": "#111111", "linewidth": 1.6, "capstyle": "projecting"}
    x, row = np.nonzero(layout.X_WALLS)
    axes.vlines(x, row, row + 1, **style)  # type: ignore[arg-type]
    y, column = np.nonzero(layout.Y_WALLS)
    axes.hlines(y, column, column + 1, **style)  # type: ignore[arg-type]
