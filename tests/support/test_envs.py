"""Small environments for the tests, registered as test_envs:NAME-v0."""

import ctypes
import os
import resource
import signal
import time
from contextlib import suppress
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces


class Noise(gymnasium.Env):
    """Random images and rewards. An episode ends with probability `ending` at each step.

    It is terminated, truncated, or truncated with a missing final observation.
    """

    observation_space = spaces.Box(0, 255, (36, 36), np.uint8)
    action_space = spaces.Discrete(3)

    def __init__(self, ending=0.15):
        self.ending = ending
        self.screen = np.zeros((36, 36), np.uint8)  # Reused, as in many real environments.

    def draw(self):
        self.screen[:] = self.np_random.integers(256, size=(36, 36))
        return self.screen

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.draw(), {}

    def step(self, action):
        reward = float(self.np_random.choice([0, 0, 0, 1, -2]))
        end_types = ["terminated", "truncated", "unseen"]
        end_type = (
            self.np_random.choice(end_types) if self.np_random.random() < self.ending else None
        )
        screen = self.screen if end_type == "unseen" else self.draw()
        return (
            screen,
            reward,
            end_type == "terminated",
            end_type in end_types[1:],
            {"unseen": end_type == "unseen"},
        )


class Cue(gymnasium.Env):
    """Rewards the action equal to the cue of `delay` steps ago. A random policy scores 0.5."""

    observation_space = spaces.Discrete(4)
    action_space = spaces.Discrete(2)

    def __init__(self, delay=0):
        self.delay = delay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = int(self.np_random.integers(2)), 0
        return self.cue, {}

    def step(self, action):
        self.time += 1
        done = self.time > self.delay
        return 2 + (self.time >= self.delay), float(done and action == self.cue), done, False, {}


class Reach(gymnasium.Env):
    """Move a point to the origin. Both spaces are far from unit scale."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = spaces.Box(100, 300, (2,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.uniform(-1, 1, 2)
        return self.get_observation(), {}

    def get_observation(self):
        return self.position * [1e-6, 1e6] + [0, 1e7]

    def step(self, action):
        assert self.action_space.contains(action)
        self.position = self.position + (action - 200) / 400
        return self.get_observation(), -float(np.linalg.norm(self.position)), False, False, {}


class Faulty(Cue):
    """Injects the fault named in the file `trigger`. With `once`, it then deletes the file."""

    def __init__(self, trigger, once=True):
        super().__init__(delay=3)
        self.trigger, self.once = Path(trigger), once
        self.observation_space = spaces.Box(0, 3, (1,))

    def reset(self, **options):
        return np.float32([super().reset(**options)[0]]), {}

    def step(self, action):
        observation, reward, *rest = super().step(action)
        fault = self.trigger.read_text() if self.trigger.exists() else None
        if fault and self.once:
            self.trigger.unlink()
        if fault == "raise":
            raise ZeroDivisionError("injected fault")
        if fault == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if fault == "segfault":
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            ctypes.string_at(0)
        if fault == "hang":
            time.sleep(600)
        observation = np.float32([np.nan if fault == "observation" else observation])
        return observation, np.inf if fault == "reward" else reward, *rest


class Counted(Cue):
    """Adds a byte to the file at `path` for every step."""

    def __init__(self, path):
        super().__init__()
        self.path = Path(path)

    def step(self, action):
        with self.path.open("ab") as file:
            file.write(b".")
        return super().step(action)


class Clock(gymnasium.Env):
    """Each reward identifies its step: 10,000 × (seed mod 1,000) + the steps since that seed.

    It is negated at an episode's first step. At step 150, the first environment to create the
    file `crash_marker` kills its process.
    """

    observation_space = spaces.Discrete(2)
    action_space = spaces.Discrete(2)

    def __init__(self, ending=0.1, crash_marker=None):
        self.ending, self.crash_marker = ending, crash_marker

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.step_id = seed % 1000 * 10_000
        self.sign = -1
        return 0, {}

    def step(self, action):
        self.step_id += 1
        if self.crash_marker and self.step_id % 10_000 == 150:
            with suppress(FileExistsError):
                Path(self.crash_marker).touch(exist_ok=False)
                os.kill(os.getpid(), signal.SIGKILL)
        reward, self.sign = self.sign * self.step_id, 1
        return 1, reward, self.np_random.random() < self.ending, False, {}


class Debugged(Cue):
    def step(self, action):
        if not hasattr(Debugged, "has_stopped"):
            Debugged.has_stopped = True
            breakpoint()
        return super().step(action)


class Spaces(gymnasium.Env):
    """Samples the space `observations`, and asserts that each action is in `actions`."""

    def __init__(self, observations, actions):
        self.observation_space, self.action_space = observations, actions

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        return self.observation_space.sample(), 1, False, False, {}


class Coin(gymnasium.Env):
    """Half of the episodes last one step and the rest `long`. The score is the length."""

    observation_space = spaces.Discrete(2)

    def __init__(self, long=40, start=0):
        self.long, self.action_space = long, spaces.Discrete(2, start=start)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.remaining_steps = self.np_random.choice([1, self.long])
        self.seed = self.seed if seed is None else seed
        return 0, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.remaining_steps -= 1
        return (
            int(self.remaining_steps % 2),
            1.0,
            self.remaining_steps == 0,
            False,
            {"figures": {"seed": self.seed}},
        )


class Endless(Coin):
    def step(self, action):
        return 0, 1.0, False, False, {}


class Dial(Coin):
    """Has no image observation. The red channel of `render` is 50 × the remaining steps."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, render_mode=None, broken=False):
        super().__init__()
        self.render_mode, self.broken = render_mode, broken

    def reset(self, **options):
        super().reset(**options)
        self.remaining_steps = 5
        return 0, {}

    def render(self):
        if self.broken:
            raise gymnasium.error.DependencyNotInstalled("no renderer")
        return np.full((33, 45, 3), (50 * self.remaining_steps, 100, 30), np.uint8)


gymnasium.register("Noise-v0", Noise)
gymnasium.register("Cue-v0", Cue)
gymnasium.register("Reach-v0", Reach, max_episode_steps=16)
gymnasium.register("Clock-v0", Clock)
gymnasium.register("Debugged-v0", Debugged)
gymnasium.register("Counted-v0", Counted)
gymnasium.register("Faulty-v0", Faulty)
gymnasium.register("Spaces-v0", Spaces, max_episode_steps=5)
gymnasium.register("Coin-v0", Coin)
gymnasium.register("ShiftedCoin-v0", Coin, kwargs={"start": 5})
gymnasium.register("Endless-v0", Endless)
gymnasium.register("Dial-v0", Dial)
gymnasium.register("BrokenDial-v0", Dial, kwargs={"broken": True})
