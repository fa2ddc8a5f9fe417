"""A run's status as Prometheus gauges, which Ray exports as ray_foray_NAME."""

from collections.abc import Callable
from typing import Any

from cluster.monitoring.throughput import RunStatus

GAUGE_DESCRIPTIONS = {
    "steps": "Agent steps trained on",
    "steps_per_second": "Agent steps per second",
    "score": "Mean raw score of the last 100 episodes",
    "policy_lag": "Mean age of the behavior policy, in updates",
    "learner_waiting": "Fraction of time that the learner waits for rollouts",
    "actors_waiting": "Fraction of time that the actors wait for the learner",
    "gpu_utilisation": "Utilization of the learner's GPU, in percent",
    "actor_restarts": "Number of actor restarts",
    "learner_restarts": "Number of learner restarts",
}


class PrometheusExporter:
    def __init__(self, run_name: str, make_gauge: Callable[..., Any]) -> None:
        """`make_gauge` is `ray.util.metrics.Gauge`."""
        # Ray accepts only ASCII in a label.
        self._tags = {"run": run_name.encode("ascii", "backslashreplace").decode()}
        self._gauges = {
            name: make_gauge(f"foray_{name}", description, ("run",))
            for name, description in GAUGE_DESCRIPTIONS.items()
        }
        self._actor_gauge = make_gauge(
            "foray_actor_steps_per_second", "Agent steps per second, by actor", ("run", "actor")
        )

    def export_status(self, status: RunStatus) -> None:
        for name, gauge in self._gauges.items():
            if (value := getattr(status, name)) is not None:
                gauge.set(value, self._tags)
        for actor in status.actors:
            self._actor_gauge.set(actor.steps_per_second, self._tags | {"actor": str(actor.number)})
