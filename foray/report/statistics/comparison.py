"""Compare an environment's groups at its common step."""

from dataclasses import dataclass
from itertools import combinations
from math import inf, isnan, nan

import numpy as np

from foray.estimates import estimate_episode_metrics
from foray.report.loading.grouping import EnvResults, RunGroup
from foray.report.loading.run_results import RunResults
from foray.report.loading.series import compute_full_window_average
from foray.report.statistics.estimators import (
    SIGNIFICANCE_LEVEL,
    Estimate,
    compute_adjusted_p_values,
    estimate_iqm,
    estimate_iqm_difference,
)

MAX_GROUPS_FOR_ALL_PAIRS = 5


@dataclass(frozen=True)
class RunSummary:
    """Score statistics of one run, up to a given step."""

    first_score: float = nan
    score: float = nan
    best_score: float = nan
    steps_to_threshold: float = nan
    """Infinite if the run never reached the threshold, so that a median still counts it."""
    seconds_to_threshold: float = nan


@dataclass(frozen=True)
class GroupSummary:
    group: RunGroup
    scores: list[float]
    iqm: Estimate


@dataclass(frozen=True)
class GroupDifference:
    higher: GroupSummary
    """The group with the higher IQM."""
    lower: GroupSummary
    estimate: Estimate
    p_value: float

    @property
    def verdict(self) -> str:
        if isnan(self.p_value):
            return "Too few seeds"
        is_significant = self.p_value < SIGNIFICANCE_LEVEL and self.estimate.low > 0
        return "Higher" if is_significant else "No clear difference"


@dataclass(frozen=True)
class Comparison:
    env_results: EnvResults
    threshold: float
    run_summaries: dict[RunResults, RunSummary]
    episode_estimates: dict[RunResults, dict[str, dict]]
    """Estimates of the score and each episode metric, over each run's last episodes."""
    group_summaries: list[GroupSummary]
    """In descending order of IQM."""
    differences: list[GroupDifference]


def summarize_run(run: RunResults, step: int, threshold: float = inf) -> RunSummary:
    averages = compute_full_window_average(run.get_scores_until(step))
    if not len(averages):
        return RunSummary()
    steps = float(averages.x[averages.y >= threshold].min(initial=inf))
    return RunSummary(
        first_score=float(averages.y[0]),
        score=float(averages.y[-1]),
        best_score=float(averages.y.max()),
        steps_to_threshold=steps,
        seconds_to_threshold=float(run.wall_time.interpolate(steps)) if steps < inf else inf,
    )


def compare_groups(env_results: EnvResults, threshold: float | None) -> Comparison:
    step, runs = env_results.common_step, env_results.compared_runs
    run_summaries = {run: summarize_run(run, step) for run in runs}
    ranking = []
    for group in env_results.groups:
        scores = [run_summaries[run].score for run in group.compared_runs]
        ranking.append(GroupSummary(group, scores, estimate_iqm(scores)))
    ranking.sort(key=lambda summary: -summary.iqm.value if summary.scores else inf)
    if threshold is None:
        threshold = _compute_default_threshold(list(run_summaries.values()), ranking[0].iqm.value)
    return Comparison(
        env_results,
        threshold,
        run_summaries={run: summarize_run(run, step, threshold) for run in runs},
        episode_estimates={run: _estimate_last_episodes(run, step) for run in runs},
        group_summaries=ranking,
        differences=_compute_differences([summary for summary in ranking if summary.scores]),
    )


def _estimate_last_episodes(run: RunResults, step: int) -> dict[str, dict]:
    estimates = estimate_episode_metrics(run.read_last_episodes(step) or [{}])
    return {name: estimates[name] for name in ("score", *run.episode_metrics) if name in estimates}


def _compute_default_threshold(run_summaries: list[RunSummary], best_iqm: float) -> float:
    if not run_summaries:
        return nan
    initial_score = np.median([summary.first_score for summary in run_summaries])
    # Rounded, so that the page shows exactly the value that was used.
    return float(f"{(initial_score + best_iqm) / 2:.4g}")


def _compute_differences(ranking: list[GroupSummary]) -> list[GroupDifference]:
    pairs = list(combinations(ranking, 2))
    # The adjustment also counts unreported pairs, since the top group was selected by its scores.
    p_values = compute_adjusted_p_values([(higher.scores, lower.scores) for higher, lower in pairs])
    return [
        GroupDifference(
            higher, lower, estimate_iqm_difference(higher.scores, lower.scores), float(p_value)
        )
        for (higher, lower), p_value in zip(pairs, p_values, strict=True)
        if higher is ranking[0] or len(ranking) <= MAX_GROUPS_FOR_ALL_PAIRS
    ]
