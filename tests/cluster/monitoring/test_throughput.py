"""Throughput and bottleneck detection."""

import pytest

import foray
from cluster.monitoring.records import LearnerReport, TrainingCounters, UpdateResult
from cluster.monitoring.throughput import ThroughputTracker, find_bottleneck
from foray.progress import format_progress


@pytest.mark.parametrize(
    ("wait_seconds", "acting_seconds", "lag", "expected"),
    [
        (0.0, [0.5, 0.5], 1, "learner"),
        (0.6, [0.2, 0.95], 1, "actors"),
        (0.6, [0.3, 0.3], 1, "network"),
        (0.4, [0.38, 0.38], 0, "learner"),
        (0.7, [0.65, 0.6], 0, "actors"),
        (0.8, [0.2, 0.2], 0, "network"),
    ],
)
def test_find_bottleneck_of_a_one_second_update(wait_seconds, acting_seconds, lag, expected):
    update = UpdateResult(
        1, 1.0, wait_seconds, dict(enumerate(acting_seconds)), (0, 1), 0, {}, [], None
    )
    assert find_bottleneck([update], lag) == expected


def test_the_first_update_is_excluded_from_the_rate_and_the_bottleneck():
    tracker = ThroughputTracker(foray.make_config())

    def format_update(seconds, wait_seconds, acting_seconds):
        metrics = {"policy_lag": 0}
        update = UpdateResult(
            1, seconds, wait_seconds, {0: acting_seconds}, (0, 1), 0, metrics, [], None
        )
        report = LearnerReport(True, [update], 0, [], [], [], 0.0, 0.0)
        return format_progress(tracker.get_status(report, TrainingCounters(step=2048)))

    assert format_update(5.0, 3.0, 1.0) == "2,048/10,000,384  score none yet"
    assert "2,048 steps/s (limit: actors)" in format_update(1.0, 0.5, 0.9)
