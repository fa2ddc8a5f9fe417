r"""A callback: log the best return so far, and stop when the policy's entropy is too low.

cd examples
foray train ppo --env CartPole-v1 --steps 1e6 \
    --callbacks '{name: entropy_monitor:EntropyMonitor, kwargs: {min_entropy: 0.5}}'
"""

import foray


class EntropyMonitor(foray.Callback):
    def __init__(self, min_entropy: float = 0.1) -> None:
        self.min_entropy, self.best_score = min_entropy, float("-inf")

    def on_episode(self, run, episode: dict) -> None:
        self.best_score = max(self.best_score, episode["score"])

    def on_update(self, run, metrics: dict[str, float]) -> None:
        if self.best_score > float("-inf"):
            run.log_metric("best_score", self.best_score)
        if metrics["entropy"] < self.min_entropy:
            run.request_stop(f"the entropy {metrics['entropy']:.3f} is below {self.min_entropy}")
