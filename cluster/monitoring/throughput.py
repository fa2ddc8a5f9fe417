"""A run's current status and throughput, for the progress bar, the run board and Prometheus."""

from collections import Counter, deque
from dataclasses import dataclass
from statistics import fmean

from cluster.config import RunConfig
from cluster.monitoring.records import LearnerReport, TrainingCounters, UpdateResult

WINDOW_SECONDS = 15
# The learner or an actor is saturated if it is busy for this fraction of the time.
SATURATION_FRACTION = 0.8


@dataclass(frozen=True)
class ActorStatus:
    number: int
    """The actor index. Field names here and in `RunStatus` are keys in Redis records."""
    node: str | None
    """None until the actor has started."""
    groups: list[int]
    steps_per_second: float


@dataclass(frozen=True)
class RunStatus:
    steps: int
    total_steps: int
    score: float | None
    steps_per_second: float
    policy_lag: float
    learner_waiting: float
    """The fraction of time that the learner waits for rollouts."""
    actors_waiting: float
    bottleneck: str | None
    """None until the second update."""
    gpu_utilisation: float
    actor_restarts: int
    learner_restarts: int
    actors: list[ActorStatus]


def compute_wait_fractions(updates: list[UpdateResult]) -> dict[str, float]:
    seconds = sum(update.seconds for update in updates) or 1
    acting_seconds = sum(fmean(update.acting_seconds.values() or [0]) for update in updates)
    return {
        "learner_waiting": sum(update.wait_seconds for update in updates) / seconds,
        "actors_waiting": max(0.0, 1 - acting_seconds / seconds),
    }


def find_bottleneck(updates: list[UpdateResult], lag: int) -> str | None:
    """Return "learner", "actors", or "network" if both spend their time waiting."""
    seconds = sum(update.seconds for update in updates)
    if not seconds:
        return None
    acting_seconds: Counter[int] = Counter()
    for update in updates:
        acting_seconds.update(update.acting_seconds)
    busy_fractions = {
        "learner": 1 - compute_wait_fractions(updates)["learner_waiting"],
        "actors": max(acting_seconds.values(), default=0) / seconds,
    }
    # At lag 0 the stages run in sequence. Otherwise they overlap, and the slowest never idles.
    remainder = 1 - busy_fractions["learner"] - busy_fractions["actors"]
    busy_fractions["network"] = SATURATION_FRACTION if lag else remainder
    return max(busy_fractions, key=busy_fractions.__getitem__)


class ThroughputTracker:
    """Computes rates over the updates of the last `WINDOW_SECONDS`."""

    def __init__(self, config: RunConfig) -> None:
        self._config = config
        self._recent_updates: deque[UpdateResult] = deque()
        self._has_dropped_first_update = False

    def get_status(self, report: LearnerReport, counters: TrainingCounters) -> RunStatus:
        config, updates = self._config, self._recent_updates
        updates.extend(report.updates)
        if not self._has_dropped_first_update and len(updates) > 1:
            # Nothing overlaps the first update, so it would indicate a network bottleneck.
            updates.popleft()
            self._has_dropped_first_update = True
        seconds = sum(update.seconds for update in updates)
        while len(updates) > 1 and seconds > WINDOW_SECONDS:
            seconds -= updates.popleft().seconds
        # A stalled run has no updates, but its rate must still decrease.
        seconds = (seconds + report.stall_seconds) or 1
        rollout_counts = Counter(group for update in updates for group in update.groups)
        rate_per_rollout = config.group_size * config.rollout.unroll / seconds
        # In one process, acting and learning never overlap.
        lag = config.rollout.lag if config.cluster.backend == "ray" else 0
        return RunStatus(
            steps=counters.step,
            total_steps=config.update_count * config.steps_per_update,
            score=counters.score,
            steps_per_second=rate_per_rollout * rollout_counts.total(),
            policy_lag=fmean([update.metrics["policy_lag"] for update in updates] or [0]),
            bottleneck=find_bottleneck(list(updates), lag)
            if self._has_dropped_first_update
            else None,
            gpu_utilisation=report.gpu_utilisation,
            actor_restarts=counters.actor_restarts,
            learner_restarts=counters.learner_restarts,
            actors=[
                ActorStatus(
                    index,
                    node,
                    groups,
                    rate_per_rollout * sum(rollout_counts[group] for group in groups),
                )
                for index, (node, groups) in enumerate(report.actors)
            ],
            **compute_wait_fractions(list(updates)),
        )
