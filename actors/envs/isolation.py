"""Wrappers that run every call of a user's environment inside its `ProcessSettings`."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np

from actors.envs.process_state import ProcessSettings
from actors.envs.vector_env import Frames, StepResult, VectorEnv


class IsolatedVectorEnv:
    """Switches settings once per vector step, not once per environment."""

    def __init__(self, vector_env: VectorEnv, settings: ProcessSettings) -> None:
        self._vector_env, self._settings, self.spec = vector_env, settings, vector_env.spec

    def reset(self, seeds: Sequence[int]) -> Frames:
        with self._settings:
            return self._vector_env.reset(seeds)

    def step(self, actions: np.ndarray) -> StepResult:
        with self._settings:
            return self._vector_env.step(actions)

    def close(self) -> None:
        with self._settings:
            self._vector_env.close()


class IsolatedEnv(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, settings: ProcessSettings) -> None:
        super().__init__(env)
        self._settings = settings

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        with self._settings:
            return self.env.reset(**options)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        with self._settings:
            return self.env.step(action)

    def render(self) -> Any:
        with self._settings:
            return self.env.render()

    def close(self) -> None:
        with self._settings:
            self.env.close()
