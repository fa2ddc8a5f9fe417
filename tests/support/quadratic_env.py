"""An environment whose score is a known function of its keyword arguments."""

import gymnasium
from gymnasium import spaces

OPTIMUM = 3.0


class Quadratic(gymnasium.Env):
    """One-step episodes with the reward -(`x` - `OPTIMUM`)²."""

    observation_space = spaces.Discrete(2)
    action_space = spaces.Discrete(2)

    def __init__(self, x=0.0):
        self.reward = -((x - OPTIMUM) ** 2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, self.reward, True, False, {}


gymnasium.register("Quadratic-v0", Quadratic)
