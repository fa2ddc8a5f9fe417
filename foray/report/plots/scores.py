"""Plots of an environment's scores: learning curves, and IQMs at the common step."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes

from cluster.monitoring.records import SCORE_WINDOW_EPISODES
from foray.report.loading.grouping import EnvResults, RunGroup
from foray.report.loading.references import find_references
from foray.report.loading.run_results import RunResults
from foray.report.loading.series import MAX_PLOT_POINTS, Series, make_episode_curve
from foray.report.plots.bands import BAND_CAPTION, align_curves, draw_band, format_step_axis
from foray.report.plots.references import draw_references
from foray.report.plots.rendering import (
    RenderedPlot,
    add_legend,
    get_group_style,
    make_subplots,
    render_plot,
)
from foray.report.statistics.comparison import Comparison
from foray.report.statistics.estimators import MIN_SEEDS_FOR_INTERVAL, MIN_SEEDS_FOR_VERDICT

_SECONDS_PER_UNIT = {"Hours": 3600, "Minutes": 60, "Seconds": 1}


def plot_learning_curves(env_results: EnvResults) -> Iterator[RenderedPlot]:
    runs = [run for group in env_results.groups for run in group.seed_runs if len(run.scores)]
    if not runs:
        return
    max_seconds = max(run.seconds for run in runs)
    unit = next(
        (unit for unit, seconds in _SECONDS_PER_UNIT.items() if max_seconds >= 3 * seconds),
        "Seconds",
    )
    step_curves = {run: _make_score_curve(run) for run in runs}
    time_curves = {
        run: Series(run.wall_time.interpolate(curve.x) / _SECONDS_PER_UNIT[unit], curve.y)
        for run, curve in step_curves.items()
    }
    groups = [group for group in env_results.groups if any(run in runs for run in group.seed_runs)]
    figure, (step_axes, time_axes) = make_subplots(2, 2, 2.7)
    max_steps = max(run.steps for run in runs)
    reference_caption = draw_references(step_axes, find_references(env_results), max_steps)
    for axes, curves in ((step_axes, step_curves), (time_axes, time_curves)):
        for group in groups:
            _draw_scores(axes, group, curves, get_group_style(env_results, group))
        axes.set_xlim(left=0)
    step_axes.axvline(env_results.common_step, color="#6b7280", linewidth=0.7, linestyle=":")
    format_step_axis(step_axes)
    step_axes.set_ylabel("Score")
    time_axes.set_xlabel(f"{unit} of training")
    figure.suptitle(env_results.title, fontsize=9)
    add_legend(figure, env_results, groups)
    caption = (
        f"The mean score of each run's last {SCORE_WINDOW_EPISODES} episodes. {BAND_CAPTION} Thin "
        "lines are single seeds, where the rest of their group has no data. The dotted line marks "
        "the common step. Times exclude startup, and are comparable only on similar hardware."
    )
    yield render_plot(figure, "score", "Learning curves", caption + reference_caption)


def _make_score_curve(run: RunResults) -> Series:
    """Return the moving average of the score, extended to the run's last step."""
    curve = make_episode_curve(run.scores)
    return Series(np.append(curve.x, run.steps), np.append(curve.y, curve.y[-1]))


def _draw_scores(
    axes: Axes, group: RunGroup, curves: dict[RunResults, Series], style: dict
) -> None:
    band_runs = [run for run in group.plotted_runs if run in curves]
    band_x = np.empty(0)
    if band_runs:
        band_x, values = align_curves([curves[run] for run in band_runs])
        draw_band(axes, band_x, values, style)
    for run in filter(curves.__contains__, group.seed_runs):
        curve = curves[run]
        if run in band_runs and len(band_x):
            point_count = MAX_PLOT_POINTS if curve.x[-1] > band_x[-1] else 0
            tail_x = np.linspace(band_x[-1], curve.x[-1], point_count)
            curve = Series(tail_x, curve.interpolate(tail_x))
        axes.plot(curve.x, curve.y, linewidth=0.6, alpha=0.7, **style)


def plot_iqms(comparison: Comparison) -> Iterator[RenderedPlot]:
    if len(comparison.run_summaries) < 2:
        return
    env_results = comparison.env_results
    summaries = [summary for summary in comparison.group_summaries if summary.scores]
    figure, (axes,) = make_subplots(1, 1, 0.7 + 0.3 * len(summaries))
    for row, summary in enumerate(summaries):
        color = get_group_style(env_results, summary.group)["color"]
        iqm, seed_count = summary.iqm, len(summary.scores)
        if seed_count >= MIN_SEEDS_FOR_INTERVAL:
            fill = (color, 0.3) if seed_count >= MIN_SEEDS_FOR_VERDICT else "none"
            axes.barh(row, iqm.high - iqm.low, 0.5, iqm.low, fc=fill, ec=color, linewidth=0.6)
        axes.vlines(iqm.value, row - 0.33, row + 0.33, color=color, linewidth=2)
        rows = [row] * seed_count
        axes.plot(summary.scores, rows, "o", color=color, markersize=4, mec="white", mew=0.5)
    axes.use_sticky_edges = False
    labels = [summary.group.label for summary in summaries]
    axes.set_yticks(range(len(summaries)), labels, fontsize=8)
    axes.set(ylim=(len(summaries) - 0.4, -0.6), xlabel=f"Score at step {env_results.common_step:,}")
    axes.yaxis.grid(False)
    caption = (
        "Dots are seeds, and the vertical line is their IQM. The box is its 95% bootstrap "
        f"confidence interval: unfilled with fewer than {MIN_SEEDS_FOR_VERDICT} seeds, when it is "
        f"too narrow to rely on, and omitted with fewer than {MIN_SEEDS_FOR_INTERVAL}."
    )
    yield render_plot(figure, "iqm", "Interquartile means", caption)
