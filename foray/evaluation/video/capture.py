"""Capture the environment's screen after each step of an episode."""

import os
import sys
from collections.abc import Callable
from contextlib import closing
from typing import Any

import gymnasium
import numpy as np

from actors.envs.preprocessing import ObservationPreprocessor
from actors.envs.process_state import GlobalGenerators
from actors.envs.registry import EnvFactory
from curiosity.core.errors import InputError, require
from curiosity.data.specs import EnvSpec

DEFAULT_FPS = 15


class FrameCapture:
    """Uses the environment's rgb_array rendering, or else its image observation."""

    def __init__(self, env_factory: EnvFactory, spec: EnvSpec) -> None:
        self._env_factory = env_factory
        with closing(env_factory.make_env()) as env:
            can_render = "rgb_array" in env.metadata.get("render_modes", ())
            self.fps: float = env.metadata.get("render_fps") or DEFAULT_FPS
            """Environment steps per second of video."""
            self._preprocessor = ObservationPreprocessor(env.observation_space, env_factory.config)
        require(
            can_render or spec.image,
            f"Cannot record a video of {env_factory.id}: its observations are not images, and "
            '"rgb_array" is not among its metadata["render_modes"].',
        )
        self._render_mode = "rgb_array" if can_render else None
        if sys.platform == "linux" and "mujoco" in sys.modules and not os.environ.get("DISPLAY"):
            os.environ.setdefault("MUJOCO_GL", "egl")  # The default, GLFW, needs a display.
        with GlobalGenerators(0), closing(env_factory.make_env(self._render_mode)) as env:
            try:
                self._render_screen(env, env.reset(seed=0)[0])
            except Exception as error:
                # Renderers raise arbitrary exception types when a package or a display is missing.
                raise InputError(f"Cannot render {env_factory.id}: {error}") from error

    def make_env(self, on_screen: Callable[[np.ndarray], None], seed: int) -> gymnasium.Env:
        """Create an environment that passes each screen of its first episode to `on_screen`."""
        env = self._env_factory.make_env(self._render_mode, seed=seed)
        return _FirstEpisodeHook(env, lambda obs: on_screen(self._render_screen(env, obs)))

    def _render_screen(self, env: gymnasium.Env, observation: Any) -> np.ndarray:
        if not self._render_mode:
            return self._preprocessor.render_image(observation)
        screen = np.array(env.render())
        require(
            screen.dtype == np.uint8 and screen.shape[2:] == (3,),
            f"render() must return uint8 [H, W, 3], not {screen.dtype} {list(screen.shape)}.",
        )
        return screen


class _FirstEpisodeHook(gymnasium.Wrapper):
    """Calls `on_step` with the observation after each step of the first episode."""

    def __init__(self, env: gymnasium.Env, on_step: Callable[[Any], None]) -> None:
        super().__init__(env)
        self._on_step, self._is_done = on_step, False

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if not self._is_done:
            self._on_step(observation)
            self._is_done = terminated or truncated
        return observation, reward, terminated, truncated, info
