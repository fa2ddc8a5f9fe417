"""The learner's reports to the driver, and the counters that the driver accumulates."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import numpy as np

SCORE_WINDOW_EPISODES = 100
RUN_METRIC_NAMES = frozenset(
    {
        "step",
        "seconds",
        "steps_per_second",
        "score",
        "episodes",
        "learner_waiting",
        "actors_waiting",
        "policy_lag",
    }
)
"""The keys of metrics.jsonl that do not come from the learner, which therefore cannot use them."""
_UNAVERAGED_EPISODE_KEYS = ("step", "score", "explorer", "timed_out")


@dataclass(frozen=True)
class UpdateResult:
    step: int
    seconds: float
    """Wall time since the previous update."""
    wait_seconds: float
    """The part of `seconds` that the learner spent waiting for rollouts."""
    acting_seconds: dict[int, float]
    """Time spent collecting this update's rollouts, by index of each actor that has groups."""
    groups: tuple[int, ...]
    wire_bytes: int
    metrics: dict[str, float]
    episodes: list[dict[str, Any]]
    image: np.ndarray | None
    """[H, W, 3] uint8 frames, predictions, targets and errors, every `record.picture_steps`."""


@dataclass(frozen=True)
class LearnerReport:
    is_calibrated: bool
    """Whether the warm-up has finished, so that the state can be checkpointed."""
    updates: list[UpdateResult]
    actor_restarts: int
    restart_counts: list[int]
    log_messages: list[str]
    actors: list[tuple[str | None, list[int]]]
    """Each actor's node (None until it has started) and groups."""
    stall_seconds: float
    """Seconds that the learner has waited since its last update."""
    gpu_utilisation: float


@dataclass
class TrainingCounters:
    """A run's counters, saved in every checkpoint."""

    step: int = 0
    seconds: float = 0.0
    """Training time, excluding startup."""
    wire_bytes: int = 0
    episodes: int = 0
    recent_scores: list[float] = field(default_factory=list)
    recent_episode_values: list[dict[str, float]] = field(default_factory=list)
    """The other finite numbers of the episodes in `recent_scores`."""
    restart_counts: list[int] = field(default_factory=list)
    """By group: 1 plus the number of times that its environments have restarted."""
    actor_restarts: int = 0
    learner_restarts: int = 0
    bottleneck: str | None = None
    """The latest result of `find_bottleneck`."""
    milestone: bool = False
    """Whether the last update reached a multiple of `record.milestone_steps`."""

    @property
    def score(self) -> float | None:
        return fmean(self.recent_scores) if self.recent_scores else None

    def compute_episode_means(self) -> dict[str, float]:
        """Return the mean of each episode value, over the recent episodes that have it."""
        series = defaultdict(list)
        for values in self.recent_episode_values:
            for name, value in values.items():
                series[name].append(value)
        return {name: fmean(values) for name, values in series.items()}

    def add_update(self, update: UpdateResult, milestone_steps: int | None) -> None:
        interval = milestone_steps
        self.milestone = interval is not None and update.step // interval > self.step // interval
        self.step = update.step
        self.seconds += update.seconds
        self.wire_bytes += update.wire_bytes
        self.episodes += len(update.episodes)
        episodes = [episode for episode in update.episodes if not episode.get("explorer")]
        scores = [episode["score"] for episode in episodes]
        self.recent_scores = (self.recent_scores + scores)[-SCORE_WINDOW_EPISODES:]
        values = [_select_numbers(episode) for episode in episodes[-SCORE_WINDOW_EPISODES:]]
        self.recent_episode_values = (self.recent_episode_values + values)[-SCORE_WINDOW_EPISODES:]


def _select_numbers(episode: dict[str, Any]) -> dict[str, float]:
    return {
        name: float(value)
        for name, value in episode.items()
        if name not in _UNAVERAGED_EPISODE_KEYS
        and isinstance(value, int | float)
        and math.isfinite(value)
    }
