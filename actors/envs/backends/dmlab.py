"""DeepMind Lab's levels, as `dmlab/LEVEL`, through the `deepmind_lab` module."""

import importlib
import os
import re
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium
import numpy as np

from actors.config import EnvConfig
from actors.envs.backends.gymnasium import GymnasiumVectorEnv
from actors.envs.backends.level_cache import LevelCache
from actors.envs.vector_env import MAZE_ACTIONS, EnvBackend, NamedActionEnv
from curiosity.core.errors import InputError, format_unknown_name, require

IMAGE, POSITION, TIME_LEFT = "RGB_INTERLEAVED", "DEBUG.POS.TRANS", "FRAMES_REMAINING_AT_60"

# Rows of a C-ordered array are contiguous, as they must be: the engine ignores strides.
ACTIONS = np.array(
    [
        # look, pitch, strafe, move, fire, jump, crouch
        [-20, 0, 0, 0, 0, 0, 0],
        [20, 0, 0, 0, 0, 0, 0],
        [0, 0, -1, 0, 0, 0, 0],
        [0, 0, 1, 0, 0, 0, 0],
        [0, 0, 0, 1, 0, 0, 0],
        [0, 0, 0, -1, 0, 0, 0],
    ],
    np.intc,
)
NO_ACTION = np.zeros(7, np.intc)

CELL_SIDE = 100
NAV_MAZE = re.compile(r"nav_maze_(?:static|random_goal)_0([123])")
NAV_MAZE_GRIDS = {"1": (5, 10), "2": (9, 15), "3": (13, 20)}
NAV_MAZE_GOAL_REWARD = 10


class EpisodeTracker:
    """Derives episode metrics from the level's rewards and positions."""

    def __init__(self, level: str) -> None:
        match = NAV_MAZE.fullmatch(level)
        self._grid = NAV_MAZE_GRIDS[match[1]] if match else None
        self.step_count = self._goals = self._apples = 0
        self._visited_cells: set[tuple[int, int]] = set()

    def add_step(self, reward: float) -> None:
        self.step_count += 1
        goals, apples = divmod(round(reward), NAV_MAZE_GOAL_REWARD)
        self._goals += goals
        self._apples += apples

    def add_position(self, position: np.ndarray) -> None:
        self._visited_cells.add((int(position[0] // CELL_SIDE), int(position[1] // CELL_SIDE)))

    def get_episode_metrics(self) -> dict[str, Any]:
        metrics: dict[str, Any] = (
            {"cells_visited": len(self._visited_cells)} if self._visited_cells else {}
        )
        if self._grid:
            rows, columns = self._grid
            # The engine's y runs north, while rows count down from the top of the map.
            cells = sorted((rows - 1 - y) * columns + x for x, y in self._visited_cells)
            metrics |= {"goals": self._goals, "apples": self._apples, "cells": cells}
        return metrics


class LabEnv(NamedActionEnv):
    """One level with UNREAL's six actions. `settings` is the level's config."""

    def __init__(
        self,
        level: str,
        settings: dict[str, Any] | None = None,
        image_size: int = 84,
        frame_skip: int = 4,
        step_limit: int | None = None,
        render_mode: str | None = None,
    ) -> None:
        super().__init__(MAZE_ACTIONS, frame_skip, render_mode)
        side = -(-image_size // 4) * 4  # The engine renders only sizes that are multiples of 4.
        self.observation_space = gymnasium.spaces.Box(0, 255, (side, side, 3), np.uint8)
        self._level, self._frame_skip, self._step_limit = level, frame_skip, step_limit
        self._config = _make_engine_config(settings or {}, side)
        self._module = _import_engine()
        self._cache = LevelCache()
        self._observation_names = [IMAGE, *filter(self._has_observation, (POSITION, TIME_LEFT))]
        self._lab: Any = None
        self._observations: dict[str, np.ndarray] = {}
        self._first_frame_reward = 0.0
        self._tracker = EpisodeTracker(level)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=None if seed is None else int(seed))
        if seed is not None:
            self.close()  # A used instance is not deterministic given the seed.
        if self._lab is None:
            self._lab = self._make_lab(self._observation_names)
        self._lab.reset(seed=int(self.np_random.integers(2**31)))
        self._tracker = EpisodeTracker(self._level)
        # Until a frame has passed, the image can be from the previous episode.
        self._first_frame_reward = self._lab.step(NO_ACTION, num_steps=1)
        require(self._lab.is_running(), f"An episode of {self._level} ended on its first frame.")
        self._read_observations()
        return self._observations[IMAGE].copy(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if self._lab is None or not self._lab.is_running():
            raise gymnasium.error.ResetNeeded("No episode is running. Call reset first.")
        require(
            self.action_space.contains(action),
            f"action must be an integer from 0 to {len(ACTIONS) - 1}, not {action!r}.",
        )
        reward = self._lab.step(ACTIONS[action], num_steps=self._frame_skip)
        reward, self._first_frame_reward = reward + self._first_frame_reward, 0.0
        self._tracker.add_step(reward)
        if self._lab.is_running():
            self._read_observations()
            # A wrapper's time limit would end the episode without its metrics.
            truncated = self._tracker.step_count == self._step_limit
            info = {"figures": self._tracker.get_episode_metrics()} if truncated else {}
            return self._observations[IMAGE].copy(), reward, False, truncated, info
        # The engine returns no observation after an episode ends.
        truncated = self._is_timer_expiring()
        last_info = {"unseen": True, "figures": self._tracker.get_episode_metrics()}
        return self._observations[IMAGE].copy(), reward, not truncated, truncated, last_info

    def render(self) -> Any:
        return self._observations[IMAGE].copy() if self.render_mode else None

    def close(self) -> None:
        # Resetting a closed instance would crash the process, so none is kept.
        lab, self._lab = self._lab, None
        if lab is not None:
            lab.close()

    def _read_observations(self) -> None:
        self._observations = self._lab.observations()
        if POSITION in self._observations:
            self._tracker.add_position(self._observations[POSITION])

    def _is_timer_expiring(self) -> bool:
        """Return whether the level's timer had at most one step left. Without a timer it is 0."""
        if TIME_LEFT not in self._observations:
            return False
        fps = float(self._config.get("fps", 60))
        frames_left = float(self._observations[TIME_LEFT][0]) * fps / 60
        return 0 < frames_left < self._frame_skip + 0.5

    def _has_observation(self, observation: str) -> bool:
        # An instance is cheap until its first reset, and `observation_spec` prints warnings.
        try:
            self._make_lab([observation]).close()
        except InputError:
            raise
        except ValueError:
            return False
        return True

    def _make_lab(self, observations: list[str]) -> Any:
        try:
            return self._module.Lab(
                self._level,
                observations,
                config=self._config,
                renderer="software",
                level_cache=self._cache,
            )
        except RuntimeError as error:
            raise InputError(self._format_load_error(error)) from error

    def _format_load_error(self, error: RuntimeError) -> str:
        directory = Path(self._module.runfiles_path()) / "baselab" / "game_scripts" / "levels"
        levels = [
            str(path.relative_to(directory).with_suffix("")) for path in directory.rglob("*.lua")
        ]
        if "Level not found" in str(error) and levels and "levelDirectory" not in self._config:
            # The most likely mistake is to omit the level's directory.
            basename_matches = [level for level in levels if Path(level).name == self._level]
            return format_unknown_name(
                "DeepMind Lab level", self._level, basename_matches or levels
            )
        return f"DeepMind Lab cannot load {self._level!r}. {str(error).splitlines()[0]}"


def _import_engine() -> ModuleType:
    # Actors run in parallel, so the software renderer's threads would only contend for cores.
    os.environ.setdefault("LP_NUM_THREADS", "0")
    try:
        return importlib.import_module("deepmind_lab")
    except ImportError as error:
        raise InputError(
            f"dmlab/ levels need the deepmind_lab module, which did not import ({error}). It is "
            "on no package index: build it by the instructions at "
            "https://github.com/google-deepmind/lab. The built-in maze foray/RandomGoalMaze-v0 "
            "has the rules of nav_maze_random_goal_01 and needs no install."
        ) from error


def _make_engine_config(settings: dict[str, Any], side: int) -> dict[str, str]:
    for key, value in settings.items():
        require(key not in ("width", "height"), f"Set emulator.image_size, not the level's {key}.")
        require(
            isinstance(value, str | int | float),
            f"The level setting {key} must be a string, a number or a boolean, not {value!r}.",
        )
    config = {
        key: str(value).lower() if isinstance(value, bool) else str(value)
        for key, value in settings.items()
    }
    commands = config.pop("appendCommand", "").strip()
    require(
        "net_enabled" not in commands.lower(),
        "appendCommand cannot set net_enabled: Foray keeps the engine's network port closed.",
    )
    require(
        not commands or commands.startswith("+"),
        f"Each command in appendCommand must start with '+', unlike {commands!r}.",
    )
    # Otherwise the engine listens on every interface. It truncates a long command line, so this
    # command is first.
    offline_commands = f"+set net_enabled 0 {commands}".strip()
    return {"appendCommand": offline_commands, "width": str(side), "height": str(side), **config}


def make_env(
    env_id: str, config: EnvConfig, _index: int = 0, render_mode: str | None = None
) -> LabEnv:
    level = env_id.removeprefix("dmlab/")
    require(level, "env must include a level name, as in dmlab/nav_maze_random_goal_01.")
    frame_skip = config.frame_skip or BACKEND.defaults["frame_skip"]
    return LabEnv(
        level, config.kwargs, config.image_size, frame_skip, config.max_episode_steps, render_mode
    )


def make_vector_env(
    env_id: str, config: EnvConfig, env_indices: range, _thread_count: int
) -> GymnasiumVectorEnv:
    return GymnasiumVectorEnv(
        lambda: make_env(env_id, config), len(env_indices), config, reward_scaling="none"
    )


BACKEND: EnvBackend = EnvBackend(
    make_env=make_env,
    make_vector_env=make_vector_env,
    defaults={"frame_skip": 4, "frame_stack": 1, "grey": False, "warmup_steps": 4_000},
)
