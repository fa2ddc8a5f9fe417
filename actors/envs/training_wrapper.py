"""Wrapper that checks an environment's backend and `frame_skip` against the training config."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import gymnasium

from actors.envs.process_state import GlobalGenerators
from actors.envs.registry import EnvFactory
from curiosity.core.errors import require


class TrainingEnvWrapper(gymnasium.Wrapper):
    """Records its backend and `frame_skip`, and the calls since the agent's last action."""

    def __init__(
        self, env_factory: EnvFactory, render_mode: str | None, index: int, seed: int
    ) -> None:
        super().__init__(env_factory.make_env(render_mode, index=index, seed=seed))
        self._is_user_code = env_factory.get_backend().runs_user_code
        # Until a reset has a seed, the environment draws from the caller's generators.
        self._generators: AbstractContextManager[None] = nullcontext()
        self.dynamics_key = _get_dynamics_key(env_factory)
        self.clear_call_history()

    def clear_call_history(self) -> None:
        self._step_count, self._was_reset = 0, False

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        self._was_reset = True
        if self._is_user_code and options.get("seed") is not None:
            self._generators = GlobalGenerators(options["seed"])
        with self._generators:
            return self.env.reset(**options)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        self._step_count += 1
        with self._generators:
            return self.env.step(action)

    def require_one_step(self) -> None:
        require(
            not self._was_reset,
            "The environment was reset. Start each episode with agent.begin(env, observation).",
        )
        require(
            self._step_count == 1,
            f"The environment took {self._step_count} steps for the agent's last action; expected "
            "1. It already applies the training frame_skip.",
        )


def find_training_wrapper(env: gymnasium.Env, env_factory: EnvFactory) -> TrainingEnvWrapper | None:
    """Return the `TrainingEnvWrapper` inside `env`, or None if it has none and needs none.

    Raises:
        InputError: `env` would not give the observations and actions of `env_factory`.
    """
    require(
        isinstance(env, gymnasium.Env),
        f"env must be a single gymnasium.Env, not a {type(env).__name__}.",
    )
    while isinstance(env, gymnasium.Wrapper) and not isinstance(env, TrainingEnvWrapper):
        env = env.env
    wrapper = env if isinstance(env, TrainingEnvWrapper) else None
    require(
        wrapper.dynamics_key == _get_dynamics_key(env_factory)
        if wrapper
        else env_factory.get_backend().matches_gymnasium_make(env_factory.config),
        "This environment does not match the training frame_skip "
        f"({env_factory.config.frame_skip}), images and actions of {env_factory.id}. Use "
        "agent.make_env(). For another environment id, pass env to foray.load.",
    )
    return wrapper


def _get_dynamics_key(env_factory: EnvFactory) -> tuple[str, int | None]:
    """Return the settings that distinguish environments with equal spaces."""
    return env_factory.backend, env_factory.config.frame_skip
