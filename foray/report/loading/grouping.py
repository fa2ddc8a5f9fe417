"""Group runs by environment and settings, and find the step at which they are compared."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from statistics import median_high, median_low
from typing import Any

from foray.config.validation import Settings
from foray.report.formatting import format_setting
from foray.report.loading.labels import make_group_labels
from foray.report.loading.run_results import RunResults
from foray.report.loading.settings import find_differing_names, select_learning_settings
from foray.report.loading.sources import generalize_sources

# These change the meaning of a score, so runs that differ in them are not comparable.
_ENV_SETTINGS = ("env", "emulator.kwargs", "emulator.max_episode_steps")
_PILOT_LENGTH_RATIO = 10
"""If half of the runs are over this many times longer than the rest, the rest are pilot runs."""


@dataclass(frozen=True, eq=False)
class RunGroup:
    """Runs that differ only in their seeds and in settings that may change on resume."""

    label: str
    settings: Settings
    runs: list[RunResults]
    seed_runs: list[RunResults]
    """The longest run of each seed."""
    compared_runs: list[RunResults]
    """The `seed_runs` that have a score at the common step."""

    @property
    def plotted_runs(self) -> list[RunResults]:
        """The runs that the group's curves aggregate."""
        return self.compared_runs or [run for run in self.seed_runs if run.steps]


@dataclass(frozen=True)
class EnvResults:
    """All groups of runs on one environment."""

    title: str
    env_id: str
    groups: list[RunGroup]
    common_step: int
    """The step at which the runs are compared, or 0 if no run has a score."""
    exclusion_reasons: dict[RunResults, str]
    """For each run that is not compared, its value of the CSV column `left_out_because`."""

    @property
    def runs(self) -> list[RunResults]:
        return [run for group in self.groups for run in group.runs]

    @property
    def compared_runs(self) -> list[RunResults]:
        return [run for group in self.groups for run in group.compared_runs]


def group_runs(runs: list[RunResults]) -> list[EnvResults]:
    sorted_runs = sorted(generalize_sources(runs), key=lambda run: run.name)
    runs_by_env = _partition_runs(sorted_runs, _get_env_settings)
    runs_by_env.sort(key=lambda env_runs: str(env_runs[0].settings["env"]))
    return [_make_env_results(_make_title(env_runs[0], runs), env_runs) for env_runs in runs_by_env]


def _get_effective_settings(run: RunResults) -> Settings:
    """Fill in the environment backend's defaults, which config.yaml leaves null."""
    resolved = {f"emulator.{name}": value for name, value in run.summary.get("env", {}).items()}
    return {
        name: resolved.get(name) if value is None else value for name, value in run.settings.items()
    }


def _get_env_settings(run: RunResults) -> Settings:
    settings = _get_effective_settings(run)
    return {name: value for name, value in settings.items() if name in _ENV_SETTINGS}


def _get_group_settings(run: RunResults) -> Settings:
    return select_learning_settings(_get_effective_settings(run))


def _make_title(run: RunResults, all_runs: list[RunResults]) -> str:
    """Return the environment id, with the settings that distinguish its variants in `all_runs`."""
    settings = _get_env_settings(run)
    variants = [
        _get_env_settings(other) for other in all_runs if other.settings["env"] == settings["env"]
    ]
    details = [
        f"{name.removeprefix('emulator.')}={format_setting(settings[name])}"
        for name in find_differing_names(variants)
    ]
    return ", ".join([str(settings["env"]), *details])


def _partition_runs(
    runs: Iterable[RunResults], get_key: Callable[[RunResults], Any]
) -> list[list[RunResults]]:
    """Partition by key equality, since settings are not hashable."""
    keys: list[Any] = []
    partitions: list[list[RunResults]] = []
    for run in runs:
        if (key := get_key(run)) not in keys:
            keys.append(key)
            partitions.append([])
        partitions[keys.index(key)].append(run)
    return partitions


def _make_env_results(title: str, runs: list[RunResults]) -> EnvResults:
    partitions = _partition_runs(runs, _get_group_settings)
    excluded: dict[RunResults, str] = {}
    for partition in partitions:
        for duplicates in _partition_runs(partition, lambda run: run.seed_key):
            longest = max(duplicates, key=lambda run: run.steps)
            reason = f"it repeats the settings and seed of {longest.name}"
            excluded |= {run: reason for run in duplicates if run is not longest}
    seed_runs = [run for run in runs if run not in excluded]
    step = _find_common_step(seed_runs)
    excluded |= {run: reason for run in seed_runs if (reason := _get_exclusion_reason(run, step))}
    labels = make_group_labels([partition[0].settings for partition in partitions])
    groups = [
        RunGroup(
            label,
            _get_group_settings(partition[0]),
            partition,
            seed_runs=[run for run in partition if run in seed_runs],
            compared_runs=[run for run in partition if run not in excluded],
        )
        for label, partition in zip(labels, partitions, strict=True)
    ]
    return EnvResults(title, str(runs[0].settings["env"]), groups, step, excluded)


def _find_common_step(runs: list[RunResults]) -> int:
    """Return the last step of the shortest run that has at least half the median length.

    A pilot run, or a run that has just started, would otherwise truncate the comparison.
    """
    scored_runs = [run for run in runs if len(run.scores)]
    finished_lengths = [run.steps for run in scored_runs if run.status == "finished"]
    # An unfinished run's current length is only a lower bound of its final length.
    min_length = min(finished_lengths or [max((run.steps for run in scored_runs), default=0)])
    lengths = [run.steps for run in scored_runs if run.steps >= min_length] or [0]
    median_length = median_low(lengths)
    if _PILOT_LENGTH_RATIO * median_length < median_high(lengths):
        median_length = median_high(lengths)
    return min((run.steps for run in scored_runs if 2 * run.steps >= median_length), default=0)


def _get_exclusion_reason(run: RunResults, step: int) -> str:
    """Return why `run` cannot be compared at `step`, or an empty string if it can."""
    if not run.steps:
        return "it has logged nothing"
    if not len(run.scores):
        return "it has no finished episode"
    if run.steps < step:
        return f"it has only {run.steps:,} steps"
    if not len(run.get_scores_until(step)):
        return f"it had no finished episode by step {step:,}"
    return ""
