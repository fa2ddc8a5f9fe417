"""Environments that use process-wide state or violate the API, registered as user_envs:NAME-v0."""

import fcntl
import os
import random
import threading
import time
from pathlib import Path

import gymnasium
import numpy as np
import torch
from gymnasium import spaces


class OneStep(gymnasium.Env):
    """The reward is 1 if the action equals the observed target."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.target = int(self.np_random.integers(2))
        return self.get_observation(), {}

    def step(self, action):
        return self.get_observation(), self.compute_reward(action), True, False, self.get_info()

    def get_observation(self):
        return np.float32([self.target])

    def compute_reward(self, action):
        return float(action == self.target)

    def get_info(self):
        return {}


class TorchGradient(OneStep):
    """The reward is 1 with gradients on and in float32: bfloat16 rounds 257 to 256."""

    def compute_reward(self, action):
        weight = torch.ones(1, 1, requires_grad=True)
        output = torch.tensor([[257.0]]) @ weight
        return (output.item() - 256) * output.requires_grad


class GlobalDraws(OneStep):
    def __init__(self):
        self.offset = self.draw_number()

    def draw_number(self):
        return random.random() + np.random.randn() + torch.rand(()).item()

    def compute_reward(self, action):
        return self.offset + self.draw_number()


class ProcessMutator(OneStep):
    """The reward is `options["reward"]` as long as its own changes are in effect."""

    def __init__(self, directory, options):
        self.directory, self.reward = Path(directory), options.pop("reward", 0)
        os.chdir(directory)
        torch.set_default_dtype(torch.float64)
        np.seterr(all="raise")

    def compute_reward(self, action):
        torch.set_grad_enabled(False)
        torch.manual_seed(random.getrandbits(8))
        return self.reward * (Path.cwd() == self.directory and torch.ones(1).itemsize == 8)


class PortOwner(OneStep):
    """Locks a file for its port, and creates a marker that `close` deletes."""

    def __init__(self, directory, port):
        self.lock_file = Path(directory, f"{port}.lock").open("w")  # noqa: SIM115
        fcntl.flock(self.lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        self.marker = Path(directory, f"{port}.open")
        self.marker.touch(exist_ok=False)

    def close(self):
        self.marker.unlink()
        self.lock_file.close()


class Slow(OneStep):
    def compute_reward(self, action):
        time.sleep(0.3)
        return 0.0


class Table(OneStep):
    observation_space = spaces.Box(-np.inf, np.inf, (12, 12))

    def get_observation(self):
        table = np.full((12, 12), self.target, np.float32)
        table[:, 0] = self.np_random.normal(size=12) * 1e6
        return table


class HiddenTarget(OneStep):
    """The target is visible only in the observation before the one that is rewarded."""

    def reset(self, **options):
        self.step_count = 0
        return super().reset(**options)

    def step(self, action):
        self.step_count += 1
        is_last = self.step_count == 2
        return np.float32([0.5]), is_last * self.compute_reward(action), is_last, False, {}


class WithText(OneStep):
    observation_space = spaces.Dict(mission=spaces.Text(4), target=OneStep.observation_space)

    def get_observation(self):
        return {"mission": "go", "target": super().get_observation()}


class ReservedMetrics(OneStep):
    def get_info(self):
        names = ("step", "score", "length", "explorer", "timed_out", "keys")
        return {"figures": dict.fromkeys(names, 77)}


class FixedResults(OneStep):
    def __init__(self, reset_result=([0], {}), step_result=([0], 0, False, False, {})):
        self.reset_result, self.step_result = reset_result, step_result

    def reset(self, *, seed=None, options=None):
        return self.reset_result

    def step(self, action):
        return self.step_result


class ResetWithoutSeed(OneStep):
    def reset(self):
        return super().reset()


def make_locked_factory():
    lock = threading.Lock()

    def make_env():
        with lock:
            return GlobalDraws()

    return make_env


for env_class in OneStep.__subclasses__():
    gymnasium.register(f"{env_class.__name__}-v0", env_class)
gymnasium.register("LimitedFixedResults-v0", FixedResults, max_episode_steps=5)
gymnasium.register("UnpicklableGlobalDraws-v0", make_locked_factory())
gymnasium.register(
    "NormalizeObservation-v0", lambda: gymnasium.wrappers.NormalizeObservation(OneStep())
)
gymnasium.register("NormalizeReward-v0", lambda: gymnasium.wrappers.NormalizeReward(OneStep()))
