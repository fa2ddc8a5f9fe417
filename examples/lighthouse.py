"""A custom environment: a long corridor with a single reward at its end.

cd examples
foray train --env lighthouse:Lighthouse-v0 --learner.extrinsic_weight 2 --steps 1e5
"""

import gymnasium
import numpy as np


class Lighthouse(gymnasium.Env):
    """At each position one of three actions advances; the others return to the start."""

    def __init__(self, length: int = 11) -> None:
        self.observation_space = gymnasium.spaces.Discrete(length + 1)
        self.action_space = gymnasium.spaces.Discrete(3)
        self.correct_actions = np.random.default_rng(0).integers(3, size=length)
        self.position = self.max_position = 0

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[int, dict]:
        super().reset(seed=seed)
        self.position = self.max_position = 0
        return self.position, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict]:
        self.position = self.position + 1 if action == self.correct_actions[self.position] else 0
        self.max_position = max(self.max_position, self.position)
        terminated = self.position == len(self.correct_actions)
        # The episode metrics in the last step's info["figures"] are written to episodes.jsonl.
        info = {"figures": {"far": self.max_position}}
        return self.position, float(terminated), terminated, False, info


gymnasium.register("Lighthouse-v0", Lighthouse, max_episode_steps=40)
