"""A strict fake of `deepmind_lab`: an empty 10×5 level with the engine's failure modes.

Where the engine would crash, misread its input or open a port, this raises `MisuseError`.
"""

import math
import os
import tempfile
from pathlib import Path

import numpy as np

NAV_MAZE = "nav_maze_random_goal_01"
COMPILED = "contributed/dmlab30/explore_goal_locations_small"
# Like some of the engine's test levels, this has only image observations, and no timer.
IMAGE_ONLY = "tests/bare"
LEVELS = (NAV_MAZE, COMPILED, IMAGE_ONLY)
SETTINGS = {"width", "height", "fps", "appendCommand", "episodeLengthSeconds", "allowHoldOutLevels"}

_runfiles = ""


class MisuseError(BaseException):
    """Not an `Exception`, so that the code under test cannot swallow it."""


def runfiles_path():
    return _runfiles


def set_runfiles_path(path):
    global _runfiles
    _runfiles = path


def _is_port_open(command_line):
    commands = [command.split() for command in command_line[:1023].split("+")[:32]]
    values = [tokens[2:] for tokens in commands if tokens[:2] == ["set", "net_enabled"]]
    return not values or values[-1] != ["0"]


class Lab:
    def __init__(self, level, observations, config=None, renderer="software", level_cache=None):
        config = config or {}
        if not all(isinstance(text, str) for pair in config.items() for text in pair):
            raise TypeError("config must contain only strings.")
        self._shape = (int(config.get("height", 240)), int(config.get("width", 320)), 3)
        if self._shape[1] % 4:
            raise RuntimeError("Failed to apply setting: 'width' must be a multiple of 4.")
        if level not in LEVELS:
            raise RuntimeError('Failed to init environment - "Level not found"')
        for key in config.keys() - SETTINGS:
            raise RuntimeError(f'Failed to init environment - Invalid setting: "{key}"\ntraceback')
        available_names = ["RGB_INTERLEAVED"]
        if level != IMAGE_ONLY:
            available_names += ["DEBUG.POS.TRANS", "FRAMES_REMAINING_AT_60"]
        for name in set(observations) - set(available_names):
            raise ValueError(f"Unknown observation '{name}'.")
        self._level, self._names, self._cache = level, observations, level_cache
        self._commands, self._fps = config.get("appendCommand", ""), int(config.get("fps", 60))
        self._length = round(float(config.get("episodeLengthSeconds", 60)) * self._fps)
        self._image = np.zeros(self._shape, np.uint8)
        self._is_running = self._is_closed = False
        self._total_frames = 0

    def is_running(self):
        return self._is_running

    def reset(self, episode=-1, seed=None):
        if self._is_closed:
            raise MisuseError("reset after close is a segmentation fault")
        if _is_port_open(self._commands):
            raise MisuseError("listening on UDP 27960")
        if os.environ.get("LP_NUM_THREADS") != "0":
            raise MisuseError("the renderer would start threads")
        if seed is not None and not isinstance(seed, int):
            raise ValueError("'seed' must be int or None")
        if self._level == COMPILED and self._cache:
            self._load_map(f"map-{seed}")
        # As in the engine, the episode depends on earlier ones, and the first image is stale.
        generator = np.random.default_rng(None if seed is None else [seed, self._total_frames])
        self._position = generator.integers([10, 5]) * 100 + 50.0
        self._yaw = generator.uniform(0, 360)
        self._frame, self._is_running = 0, True

    def step(self, action, num_steps=1):
        if not self._is_running:
            raise RuntimeError("Environment in wrong status to advance.")
        if action.shape != (7,) or action.dtype != np.intc:
            raise ValueError("action must have shape (7) and dtype np.intc")
        if not action.flags.c_contiguous:
            raise MisuseError("a strided action is misread")
        reward = 0.0
        for _ in range(min(num_steps, self._length - self._frame)):
            self._frame += 1
            self._total_frames += 1
            self._move(*action[[0, 2, 3]])
            reward += (self._frame % 50 == 0) + 10 * (self._frame % 100 == 0)
        self._is_running = self._frame < self._length
        self._image[:] = np.array([*self._position, self._yaw]) % 256
        self._image[0, 0] = 255
        return reward

    def observations(self):
        if not self._is_running:
            raise RuntimeError("Environment in wrong status for call to observations()")
        values = {
            "RGB_INTERLEAVED": self._image.copy(),
            "DEBUG.POS.TRANS": np.append(self._position, 25.0),
            "FRAMES_REMAINING_AT_60": np.array([(self._length - self._frame) * 60 / self._fps]),
        }
        return {name: values[name] for name in self._names}

    def close(self):
        self._is_running, self._is_closed = False, True

    def _move(self, look, strafe, move):
        self._yaw -= look * 0.1056
        cos, sin = math.cos(math.radians(self._yaw)), math.sin(math.radians(self._yaw))
        shift = np.array([move * cos + strafe * sin, move * sin - strafe * cos]) * 5
        self._position = np.clip(self._position + shift, 16, [984, 484])

    def _load_map(self, key):
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory) / "map.pk3"
            if not self._cache.fetch(key, str(path)):
                path.write_text(key)
                self._cache.write(key, str(path))
            if path.read_text() != key:
                raise MisuseError("the cache returned a different map")
