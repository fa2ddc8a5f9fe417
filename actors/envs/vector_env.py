"""The interfaces that an environment backend implements."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec as Registration

from actors.config import EnvConfig
from curiosity.core.errors import require
from curiosity.data.specs import EnvSpec

Frames = dict[str, np.ndarray]
"""Observations by key: "image" [B, H, W, C], uint8 or float32, and "vector" [B, D], float32.

Either may be absent. The caller owns the arrays: the environment never writes to them again.
"""

OPTIONAL_SETTINGS = (
    "index_kwarg",
    "image_layout",
    "observation_keys",
    "observation_types",
    "wrappers",
    "info_keys",
)
"""The fields of `EnvConfig` that only some backends apply."""

MAZE_ACTIONS = ("look left", "look right", "strafe left", "strafe right", "forward", "back")
"""Common to DeepMind Lab and the built-in maze, so that an agent can be transferred."""


@dataclass(frozen=True)
class EpisodeEnd:
    final_observation: Frames
    """Without the batch axis."""
    terminated: bool
    """False if the episode was truncated."""
    episode_metrics: dict[str, Any]
    """The environment's own metrics, as plain Python values."""
    final_observation_missing: bool = False
    """The engine gives no frame after the last action, so the previous one is repeated."""


@dataclass(frozen=True)
class StepResult:
    frames: Frames
    """The next observations. Where an episode ended, the first one of the next episode."""
    rewards: np.ndarray
    """Raw extrinsic rewards, [B]."""
    episode_ends: dict[int, EpisodeEnd]
    """By environment index, in ascending order."""


class VectorEnv(Protocol):
    """A batch of environments with same-step autoreset."""

    spec: EnvSpec

    def reset(self, seeds: Sequence[int]) -> Frames:
        """Start new episodes, with one seed below 2**31 per environment."""

    def step(self, actions: np.ndarray) -> StepResult:
        """Apply `actions` [B, spec.actions.size]."""

    def close(self) -> None: ...


class NamedActionEnv(gymnasium.Env):
    """Base of 60 fps environments with named Discrete actions and rgb_array rendering."""

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(
        self, action_names: Sequence[str], frame_skip: int, render_mode: str | None
    ) -> None:
        require(
            render_mode in (None, "rgb_array"),
            f"render_mode={render_mode!r} is not supported by this environment. Use 'rgb_array'.",
        )
        self.render_mode, self._action_names = render_mode, list(action_names)
        self.metadata = self.metadata | {"render_fps": 60 / frame_skip}
        self.action_space = gymnasium.spaces.Discrete(len(action_names))

    def get_action_meanings(self) -> list[str]:
        return self._action_names


@dataclass(frozen=True, kw_only=True)
class EnvBackend:
    """The `BACKEND` of a module in `backends/`. `registry._ROUTES` maps ids to these modules."""

    make_vector_env: Callable[[str, EnvConfig, range, int], VectorEnv]
    """Takes the id, the config with defaults, the global environment indices and a thread count."""
    make_env: Callable[[str, EnvConfig, int, str | None], gymnasium.Env]
    """Takes the id, the config, an index and a render mode. Has `make_vector_env`'s dynamics."""
    defaults: dict[str, Any]
    """Values for the config's null fields."""
    resolve_registration: Callable[[Registration, EnvConfig], tuple[bool, dict[str, Any]]] = (
        lambda registration, config: (True, {})
    )
    """Returns whether the backend supports a registration, and the config defaults that it implies.

    An unsupported registration runs on the Gymnasium backend, with those defaults.
    """
    get_id_defaults: Callable[[str, EnvConfig], dict[str, Any]] = lambda env_id, config: {}
    """Returns the config defaults of one id, which take precedence over `defaults`."""
    optional_settings: tuple[str, ...] = ()
    """The members of `OPTIONAL_SETTINGS` that it applies. A value for another is rejected."""
    matches_gymnasium_make: Callable[[EnvConfig], bool] = lambda config: False
    """Returns whether `gymnasium.make` alone gives the observations and actions of `make_env`."""
    runs_user_code: bool = False
    """Whether to isolate process-wide state."""
