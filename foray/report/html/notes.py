"""Caveats that the page shows above an environment's results."""

from collections.abc import Iterator

from cluster.monitoring.records import SCORE_WINDOW_EPISODES
from foray.report.loading.grouping import EnvResults
from foray.report.loading.logs import MAX_METRIC_LINES
from foray.report.loading.run_results import RunResults
from foray.report.loading.settings import find_differing_names
from foray.report.statistics.estimators import MIN_SEEDS_FOR_INTERVAL, MIN_SEEDS_FOR_VERDICT

_MAX_LISTED_RUNS = 4


def generate_notes(env_results: EnvResults) -> Iterator[str]:
    step, compared_runs = env_results.common_step, env_results.compared_runs
    if not compared_runs:
        yield "No run has finished an episode, so there are no scores."
    yield from _generate_seed_notes(env_results)
    if any(run.steps > step for run in compared_runs):
        names = _format_names([run for run in compared_runs if run.steps == step])
        yield f"The runs differ in length. Step {step:,} is the last step of {names}."
    if runs := [run for run in env_results.runs if run.status == "running"]:
        yield f"Still running, or terminated without a final status: {_format_names(runs)}."
    for run in env_results.runs:
        if run.status == "failed":
            yield f"{run.name} failed: {run.summary.get('error') or 'no error was recorded.'}"
    reasons = env_results.exclusion_reasons
    for reason in dict.fromkeys(reasons.values()):
        names = _format_names([run for run in reasons if reasons[run] == reason])
        yield f"Excluded from the comparison because {reason}: {names}."
    if runs := [
        run for run in compared_runs if len(run.get_scores_until(step)) < SCORE_WINDOW_EPISODES
    ]:
        yield (
            f"Scored on fewer than {SCORE_WINDOW_EPISODES} episodes, so the score includes the "
            f"start of training: {_format_names(runs)}."
        )
    group_settings = [group.settings for group in env_results.groups]
    if "emulator.frame_skip" in find_differing_names(group_settings):
        yield "The groups differ in frame_skip, so equal step counts are not equal frame counts."
    if runs := [run for run in env_results.runs if run.metric_line_count > MAX_METRIC_LINES]:
        yield (
            f"Metrics and utilization use {MAX_METRIC_LINES:,} evenly spaced lines of each longer "
            f"log ({_format_names(runs)}). Scores use every episode."
        )
    yield from (f"{run.name}: {warning}" for run in env_results.runs for warning in run.warnings)


def _generate_seed_notes(env_results: EnvResults) -> Iterator[str]:
    seed_counts = {len(group.compared_runs) for group in env_results.groups} - {0}
    if any(count < MIN_SEEDS_FOR_INTERVAL for count in seed_counts):
        yield (
            f"Too few seeds: a group with fewer than {MIN_SEEDS_FOR_INTERVAL} gets no confidence "
            "interval and no verdict."
        )
    if any(MIN_SEEDS_FOR_INTERVAL <= count < MIN_SEEDS_FOR_VERDICT for count in seed_counts):
        yield (
            f"Too few seeds for a verdict, which needs {MIN_SEEDS_FOR_VERDICT} in each group. "
            "Intervals marked † are too narrow. If two groups of three seeds have the same score "
            "distribution, all seeds of one still exceed all of the other with probability 0.1."
        )


def _format_names(runs: list[RunResults]) -> str:
    suffix = f" and {len(runs) - _MAX_LISTED_RUNS} more" if len(runs) > _MAX_LISTED_RUNS else ""
    return ", ".join(run.name for run in runs[:_MAX_LISTED_RUNS]) + suffix
