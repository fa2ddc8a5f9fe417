"""Plots of episode metrics, prediction errors, losses and the remaining training metrics."""

import re
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cluster.monitoring.records import SCORE_WINDOW_EPISODES
from foray.report.loading.grouping import EnvResults, RunGroup
from foray.report.loading.run_results import RunResults
from foray.report.loading.series import Series, make_spaced_indices
from foray.report.plots.bands import BAND_CAPTION, align_curves, draw_band, format_step_axis
from foray.report.plots.rendering import (
    RenderedPlot,
    add_legend,
    get_group_style,
    make_subplots,
    render_plot,
)

_HORIZON_ERROR_PATTERN = re.compile(r"(model_\d+_)?error_(\d+)")
_MAX_HORIZON_SUBPLOTS = 5

CurveGetter = Callable[[RunResults], dict[str, Series]]
_get_training_metrics: CurveGetter = attrgetter("metrics")
_get_episode_metrics: CurveGetter = attrgetter("episode_metrics")


def plot_metrics(env_results: EnvResults) -> Iterator[RenderedPlot]:
    names = _list_curve_names(env_results, _get_training_metrics)
    error_names = [name for name in names if _HORIZON_ERROR_PATTERN.fullmatch(name)]
    loss_names = [name for name in names if name.endswith("loss") or name == "advantage"]
    other_names = [name for name in names if name not in error_names + loss_names]
    if episode_names := _list_curve_names(env_results, _get_episode_metrics):
        figure = _make_curve_grid(env_results, _get_episode_metrics, episode_names)
        caption = f"The mean over the last {SCORE_WINDOW_EPISODES} episodes. {BAND_CAPTION}"
        yield render_plot(figure, "episodes", "Episode metrics", caption)
    if error_names:
        yield _plot_horizon_errors(env_results, error_names)
    if loss_names:
        figure = _make_curve_grid(env_results, _get_training_metrics, loss_names)
        caption = f"The advantage is the mean before normalization. {BAND_CAPTION}"
        yield render_plot(figure, "losses", "Losses and mean advantage", caption)
    if other_names:
        figure = _make_curve_grid(env_results, _get_training_metrics, other_names)
        yield render_plot(figure, "metrics", "Other metrics", BAND_CAPTION)


def _list_curve_names(env_results: EnvResults, get_curves: CurveGetter) -> list[str]:
    runs = [run for group in env_results.groups for run in group.plotted_runs]
    names = (name for run in runs for name, curve in get_curves(run).items() if len(curve))
    return list(dict.fromkeys(names))


def _get_seed_curves(group: RunGroup, get_curves: CurveGetter, name: str) -> list[Series]:
    return [curve for run in group.plotted_runs if (curve := get_curves(run).get(name))]


def _find_groups_with_curves(
    env_results: EnvResults, get_curves: CurveGetter, names: Iterable[str]
) -> list[RunGroup]:
    return [
        group
        for group in env_results.groups
        if any(_get_seed_curves(group, get_curves, name) for name in names)
    ]


def _make_curve_grid(env_results: EnvResults, get_curves: CurveGetter, names: list[str]) -> Figure:
    figure, all_axes = make_subplots(len(names), 2 if len(names) == 4 else 3, 1.8)
    for axes, name in zip(all_axes, names, strict=True):
        _draw_metric(axes, env_results, get_curves, name)
    add_legend(figure, env_results, _find_groups_with_curves(env_results, get_curves, names))
    return figure


def _plot_horizon_errors(env_results: EnvResults, names: list[str]) -> RenderedPlot:
    names_by_model: dict[str, dict[int, str]] = {}
    for match in filter(None, map(_HORIZON_ERROR_PATTERN.fullmatch, names)):
        names_by_model.setdefault(match[1], {})[int(match[2])] = match[0]
    curve_names = [names[index] for index in make_spaced_indices(len(names), _MAX_HORIZON_SUBPLOTS)]
    figure, (profile_axes, *curve_axes) = make_subplots(
        1 + len(curve_names), 2 if len(curve_names) == 3 else 3, 1.9
    )
    groups = _find_groups_with_curves(env_results, _get_training_metrics, names)
    step = env_results.common_step or min(
        run.steps for group in groups for run in group.plotted_runs
    )
    for group in groups:
        style = get_group_style(env_results, group)
        for names_by_horizon in names_by_model.values():
            _draw_error_profile(profile_axes, group, names_by_horizon, step, style)
    profile_axes.set(title=f"At step {step:,}", xlabel="Steps ahead", ylabel="Mean squared error")
    profile_axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    for axes, name in zip(curve_axes, curve_names, strict=True):
        _draw_metric(axes, env_results, _get_training_metrics, name)
    add_legend(figure, env_results, groups)
    caption = (
        "The N-step prediction error: all horizons at one step, then "
        f"{len(curve_names)} of {len(names)} over training. {BAND_CAPTION} Errors are comparable "
        "only between groups that predict the same type of features."
    )
    return render_plot(figure, "horizons", "Prediction error by horizon", caption)


def _draw_error_profile(
    axes: Axes, group: RunGroup, names_by_horizon: dict[int, str], step: int, style: dict
) -> None:
    """Draw one forward model's error at `step` against the prediction horizon."""
    runs = [run for run in group.plotted_runs if run.steps >= step]
    names = {
        horizon: name
        for horizon, name in sorted(names_by_horizon.items())
        if runs and all(run.metrics.get(name) for run in runs)
    }
    if names:
        errors = [[run.metrics[name].interpolate(step) for name in names.values()] for run in runs]
        draw_band(axes, np.array(list(names)), np.array(errors), style | {"marker": "o"})


def _draw_metric(axes: Axes, env_results: EnvResults, get_curves: CurveGetter, name: str) -> None:
    for group in env_results.groups:
        if curves := _get_seed_curves(group, get_curves, name):
            style = get_group_style(env_results, group) | {"linewidth": 1}
            draw_band(axes, *align_curves(curves), style)
    axes.set_title(name)
    axes.set_xlim(left=0)
    format_step_axis(axes)
