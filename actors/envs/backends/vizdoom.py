"""ViZDoom's Gymnasium ids."""

from contextlib import chdir
from dataclasses import replace
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import gymnasium

from actors.config import EnvConfig
from actors.envs.backends import gymnasium as gymnasium_backend
from curiosity.core.errors import require


class VizdoomAdapter(gymnasium.Wrapper):
    """Runs the engine in a temporary directory, and corrects the last step of an episode."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self._doom_env: Any = env.unwrapped
        self._directory = TemporaryDirectory(prefix="foray-vizdoom-", ignore_cleanup_errors=True)
        self._observation: Any = None
        fps = env.metadata["render_fps"] / env.get_wrapper_attr("frame_skip")
        self.metadata = env.metadata | {"render_fps": fps}

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        if self._doom_env.game.is_running():
            self._observation, info = self.env.reset(**options)
        else:
            # The engine's process starts here, and writes its files to the directory it inherits.
            with chdir(self._directory.name):
                self._observation, info = self.env.reset(**options)
        return self._observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if self._doom_env.state is None:  # ViZDoom returns zeros after the end of an episode.
            info = info | {"unseen": True}
        else:
            self._observation = observation
        # ViZDoom also sets `terminated` at a timeout, which would prevent bootstrapping.
        terminated = terminated and (not truncated or self._doom_env.game.is_player_dead())
        return self._observation, reward, terminated, truncated, info

    def close(self) -> None:
        with self._directory:
            self.env.close()


def make_env(
    env_id: str, config: EnvConfig, index: int, render_mode: str | None = None
) -> gymnasium.Env:
    require(
        "frame_skip" not in config.kwargs,
        "emulator.kwargs cannot set ViZDoom's frame_skip. Set emulator.frame_skip.",
    )
    # The engine's own frame skip renders only the last frame.
    config = replace(config, kwargs=config.kwargs | {"frame_skip": config.frame_skip}, frame_skip=1)
    return gymnasium_backend.make_env(env_id, config, index, render_mode, adapter=VizdoomAdapter)


BACKEND = replace(
    gymnasium_backend.BACKEND,
    make_env=make_env,
    make_vector_env=partial(gymnasium_backend.make_vector_env, make_instance=make_env),
    defaults={
        "frame_skip": 4,
        "frame_stack": 4,
        "grey": True,
        "warmup_steps": 10_000,
        "observation_keys": ("screen",),
    },
    resolve_registration=lambda registration, config: (
        True,
        {"frame_skip": registration.kwargs.get("frame_skip", 4)},
    ),
    matches_gymnasium_make=lambda config: False,
)
