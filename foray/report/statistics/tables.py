"""Table rows for the HTML page and the CSV files. A row's keys are the CSV column names."""

import csv
import io
from collections.abc import Callable, Iterator, Sequence
from math import inf, isnan, nan
from typing import Any

import numpy as np

from foray.report.loading.references import find_references
from foray.report.loading.run_results import RunResults
from foray.report.loading.series import compute_moving_average
from foray.report.statistics.comparison import Comparison, RunSummary, summarize_run
from foray.report.statistics.estimators import compute_iqm, count_pairwise_wins, estimate_iqm

Row = dict[str, Any]
_CURVE_POINTS = 20
_FORMULA_PREFIXES = ("=", "+", "-", "@")


def _make_group_rows(comparison: Comparison) -> Iterator[Row]:
    for summary in comparison.group_summaries:
        group, scores = summary.group, summary.scores
        runs = [comparison.run_summaries[run] for run in group.compared_runs]
        yield _make_key_columns(comparison, group.label) | {
            "seeds": len(scores),
            "seeds_left_out": len(group.seed_runs) - len(scores),
            "iqm": summary.iqm.value,
            "iqm_low": summary.iqm.low,
            "iqm_high": summary.iqm.high,
            "mean": _reduce_or_nan(np.mean, scores),
            "lowest_seed": _reduce_or_nan(min, scores),
            "highest_seed": _reduce_or_nan(max, scores),
            "best_score": _reduce_or_nan(compute_iqm, [run.best_score for run in runs]),
            "threshold": comparison.threshold,
            "seeds_at_threshold": sum(run.steps_to_threshold < inf for run in runs),
            "steps_to_threshold": _reduce_or_nan(
                np.median, [run.steps_to_threshold for run in runs]
            ),
            "seconds_to_threshold": _reduce_or_nan(
                np.median, [run.seconds_to_threshold for run in runs]
            ),
        }


def _make_difference_rows(comparison: Comparison) -> Iterator[Row]:
    for difference in comparison.differences:
        higher, lower = difference.higher, difference.lower
        yield _make_key_columns(comparison, higher.group.label) | {
            "against": lower.group.label,
            "difference": difference.estimate.value,
            "difference_low": difference.estimate.low,
            "difference_high": difference.estimate.high,
            "pairs_won": count_pairwise_wins(higher.scores, lower.scores),
            "pairs": len(higher.scores) * len(lower.scores),
            "adjusted_p": difference.p_value,
            "verdict": difference.verdict,
        }


def _make_run_rows(comparison: Comparison) -> Iterator[Row]:
    for group in comparison.env_results.groups:
        for run in group.runs:
            summary = comparison.run_summaries.get(run, RunSummary())
            yield _make_key_columns(comparison, group.label, run) | {
                "status": run.status,
                "left_out_because": comparison.env_results.exclusion_reasons.get(run),
                "score": summary.score,
                "best_score": summary.best_score,
                "threshold": comparison.threshold,
                "steps_to_threshold": summary.steps_to_threshold,
                "seconds_to_threshold": summary.seconds_to_threshold,
                "steps": run.steps,
                "seconds": run.seconds,
                "steps_per_second": run.steps / run.seconds if run.seconds else nan,
                "episodes": len(run.scores),
                "last_score": summarize_run(run, run.steps).score,
                "best_episode": _reduce_or_nan(np.max, run.scores.y),
                "furthest_stage": run.furthest_stage,
                **run.wait_fractions,
            }


def _make_progress_rows(comparison: Comparison) -> Iterator[Row]:
    """Yield each group's IQM of each episode metric other than the score."""
    for summary in comparison.group_summaries:
        seeds = [comparison.episode_estimates[run] for run in summary.group.compared_runs]
        for metric in dict.fromkeys(name for seed in seeds for name in seed if name != "score"):
            means = [seed[metric]["mean"] for seed in seeds if metric in seed]
            estimate = estimate_iqm(means)
            yield _make_key_columns(comparison, summary.group.label) | {
                "figure": metric,
                "seeds": len(means),
                "iqm": estimate.value,
                "iqm_low": estimate.low,
                "iqm_high": estimate.high,
            }


def _make_episode_rows(comparison: Comparison) -> Iterator[Row]:
    for keys, run in _iterate_compared_runs(comparison):
        for metric, estimate in comparison.episode_estimates[run].items():
            low, high = estimate["interval"] or (nan, nan)
            yield keys | {"figure": metric, "mean": estimate["mean"], "low": low, "high": high}


def _make_curve_rows(comparison: Comparison) -> Iterator[Row]:
    common_step = comparison.env_results.common_step
    steps = np.unique(common_step * np.arange(1, _CURVE_POINTS + 1) // _CURVE_POINTS)
    for keys, run in _iterate_compared_runs(comparison):
        averages = compute_moving_average(run.scores)
        scores = np.append(nan, averages.y)[np.searchsorted(averages.x, steps, side="right")]
        times = run.wall_time.interpolate(steps)
        for step, seconds, score in zip(steps, times, scores, strict=True):
            yield keys | {"step": int(step), "seconds": float(seconds), "score": float(score)}


def _make_reference_rows(comparison: Comparison) -> Iterator[Row]:
    for reference in find_references(comparison.env_results):
        for step, score in reference.scores:
            yield _make_key_columns(comparison, reference.method) | {
                "rewards": reference.rewards,
                "step": step,
                "budget": reference.budget,
                "score": score,
                "approximate": reference.is_approximate,
                "protocol": reference.protocol,
                "source": reference.source,
            }


TABLE_BUILDERS = {
    "groups": _make_group_rows,
    "differences": _make_difference_rows,
    "progress": _make_progress_rows,
    "runs": _make_run_rows,
    "episodes": _make_episode_rows,
    "curves": _make_curve_rows,
    "references": _make_reference_rows,
}


def _iterate_compared_runs(comparison: Comparison) -> Iterator[tuple[Row, RunResults]]:
    for group in comparison.env_results.groups:
        for run in group.compared_runs:
            yield _make_key_columns(comparison, group.label, run), run


def _make_key_columns(comparison: Comparison, label: str, run: RunResults | None = None) -> Row:
    results = comparison.env_results
    keys = {"game": results.title, "compared_at_step": results.common_step, "group": label}
    return keys if run is None else keys | {"run": run.name, "seed": run.settings["seed"]}


def _reduce_or_nan(statistic: Callable[[Any], Any], values: Sequence[float] | np.ndarray) -> float:
    return float(statistic(values)) if len(values) else nan


def encode_csv(rows: list[Row]) -> bytes:
    buffer = io.StringIO()
    csv.writer(buffer).writerows([rows[0], *(map(_format_cell, row.values()) for row in rows)])
    # Without a byte order mark, Excel decodes the file with a local code page.
    return buffer.getvalue().encode("utf-8-sig", "backslashreplace")


def _format_cell(value: Any) -> Any:
    """Escape text that a spreadsheet would evaluate as a formula, and leave NaN empty."""
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_PREFIXES):
        return f"'{value}"
    return None if isinstance(value, float) and isnan(value) else value
