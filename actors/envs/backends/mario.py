"""Super Mario Bros. 1, 2 and 3, through gym-super-mario-bros: the full game, or one stage."""

from typing import Any, cast

import gym_super_mario_bros  # noqa: F401  (registers the ids)
import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec as Registration

from actors.config import EnvConfig
from actors.envs.backends.gymnasium import GymnasiumVectorEnv
from actors.envs.vector_env import EnvBackend, NamedActionEnv

# Bits of the NES controller.
A, B, UP, DOWN, LEFT, RIGHT = 1, 2, 16, 32, 64, 128
_BUTTONS = (A, B, A | B)
ACTIONS = (
    0,
    UP,
    DOWN,
    LEFT,
    RIGHT,
    *_BUTTONS,
    *(direction | buttons for direction in (LEFT, RIGHT) for buttons in _BUTTONS),
)
_BUTTON_NAMES = {UP: "up", DOWN: "down", LEFT: "left", RIGHT: "right", A: "A", B: "B"}
ACTION_NAMES = [
    " ".join(name for bit, name in _BUTTON_NAMES.items() if action & bit) or "noop"
    for action in ACTIONS
]


class MarioProgress:
    """Tracks the distance, stage and flags of one episode."""

    def __init__(self) -> None:
        self._max_positions: dict[tuple[int, int], int] = {}
        self._flags: set[tuple[int, int]] = set()

    def record_frame(self, info: dict[str, Any]) -> None:
        stage = (info["world"], info["stage"])
        # Off the left edge of a screen the position wraps around to about 65,535.
        position = info["x_pos"] if info["x_pos"] < 2**15 else 0
        self._max_positions[stage] = max(self._max_positions.get(stage, 0), position)
        # Mario 2 USA has no flags, and reports the end of a stage as `level_complete`.
        if info.get("flag_get", info.get("level_complete")):
            self._flags.add(stage)

    def get_episode_metrics(self) -> dict[str, int]:
        world, stage = max(self._max_positions)
        distance = sum(self._max_positions.values())
        return {"distance": distance, "world": world, "stage": stage, "flags": len(self._flags)}


class MarioEnv(NamedActionEnv):
    """Fourteen actions, each repeated `frame_skip` times. Only the last frame is observed."""

    def __init__(self, env_id: str, config: EnvConfig, render_mode: str | None = None) -> None:
        super().__init__(ACTION_NAMES, config.frame_skip or 1, render_mode)
        self._nes = cast(Any, gymnasium.make(env_id, **config.kwargs).unwrapped)
        self._frame_skip, self._is_grayscale = config.frame_skip or 1, config.grey
        self._screen = np.empty(self._nes.screen.shape[: 2 if self._is_grayscale else 3], np.uint8)
        self._progress = MarioProgress()
        self.observation_space = gymnasium.spaces.Box(0, 255, self._screen.shape, np.uint8)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        self._progress = MarioProgress()
        self._progress.record_frame(self._nes.reset(seed=seed)[1])
        return self._get_observation(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        total_reward = 0.0
        for _ in range(self._frame_skip):
            _, reward, terminated, truncated, info = self._nes.step(ACTIONS[action])
            total_reward += reward
            self._progress.record_frame(info)
            if terminated or truncated:
                break
        return (
            self._get_observation(),
            total_reward,
            terminated,
            truncated,
            {"figures": self._progress.get_episode_metrics()},
        )

    def _get_observation(self) -> np.ndarray:
        mode = "grayscale" if self._is_grayscale else "rgb_array_contiguous"
        return self._nes.observation(mode, output=self._screen).copy()

    def render(self) -> Any:
        return self._nes.screen.copy() if self.render_mode else None

    def close(self) -> None:
        self._nes.close()


def make_vector_env(
    env_id: str, config: EnvConfig, env_indices: range, _thread_count: int
) -> GymnasiumVectorEnv:
    return GymnasiumVectorEnv(lambda: MarioEnv(env_id, config), len(env_indices), config)


def resolve_registration(
    registration: Registration, config: EnvConfig
) -> tuple[bool, dict[str, Any]]:
    """Accept every id, except Super Mario Bros. 2 and 3 in `preprocessing_version` 1."""
    is_first_game = str(registration.entry_point).endswith(":SuperMarioBrosEnv")
    return is_first_game or config.preprocessing_version != 1, {}


BACKEND = EnvBackend(
    make_env=lambda env_id, config, _index, render_mode: MarioEnv(env_id, config, render_mode),
    make_vector_env=make_vector_env,
    # The NES emulator is slow, so the warm-up is short.
    defaults={"frame_skip": 4, "frame_stack": 4, "grey": True, "warmup_steps": 2048},
    resolve_registration=resolve_registration,
)
