"""Plot the fraction of time in which the learner and the actors were busy."""

from collections.abc import Iterator

import numpy as np
from matplotlib.ticker import PercentFormatter

from foray.report.loading.grouping import EnvResults
from foray.report.loading.run_results import WAIT_METRICS
from foray.report.plots.rendering import RenderedPlot, get_group_style, make_subplots, render_plot

_TITLES = ("Learner utilization", "Actor utilization")


def plot_utilization(env_results: EnvResults) -> Iterator[RenderedPlot]:
    wait_fractions = {}
    for group in env_results.groups:
        pairs = [[run.wait_fractions[name] for name in WAIT_METRICS] for run in group.plotted_runs]
        if finite_pairs := [pair for pair in pairs if np.isfinite(pair).all()]:
            wait_fractions[group] = np.mean(finite_pairs, axis=0)
    if not wait_fractions:
        return
    groups = list(wait_fractions)
    figure, all_axes = make_subplots(2, 2, 0.75 + 0.26 * len(groups))
    rows = range(len(groups))
    colors = [get_group_style(env_results, group)["color"] for group in groups]
    utilizations = 1 - np.transpose(list(wait_fractions.values()))
    for axes, title, fractions in zip(all_axes, _TITLES, utilizations, strict=True):
        background = axes.barh(rows, 1, 0.6, color="#e5e7eb")
        axes.barh(rows, fractions, 0.6, color=colors)
        axes.bar_label(background, [f"{value:.0%}" for value in fractions], padding=3, fontsize=7)
        axes.set(title=title, xlabel="Fraction of time", xlim=(0, 1), yticks=[])
        axes.set_ylim(len(groups) - 0.5, -0.5)
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.grid(False)
    all_axes[0].set_yticks(rows, [group.label for group in groups], fontsize=8)
    caption = (
        "Measured over each entire run, and averaged over a group's seeds. Gray is time spent "
        "waiting for the other side. The side with the higher utilization is the bottleneck."
    )
    yield render_plot(figure, "time", "Utilization", caption)
