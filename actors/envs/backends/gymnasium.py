"""Any Gymnasium environment, with its instances stepped sequentially.

Other backends wrap their engine as a `gymnasium.Env` and reuse `GymnasiumVectorEnv`. From an
episode's last `info`, it reads the episode metrics (see `read_episode_metrics`) and "unseen", true
if the final observation is missing and the previous one was repeated.
"""

import copy
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import gymnasium
import numpy as np

from actors.activity import ACTIVITY
from actors.config import EnvConfig
from actors.envs.api_check import ApiChecker, reject_running_statistics
from actors.envs.backends.episode_metrics import read_episode_metrics
from actors.envs.backends.wrappers import apply_wrappers
from actors.envs.preprocessing import ObservationPreprocessor, batch_frames
from actors.envs.spaces import ActionConverter
from actors.envs.vector_env import OPTIONAL_SETTINGS, EnvBackend, EpisodeEnd, Frames, StepResult
from curiosity.core.errors import require
from curiosity.data.specs import EnvSpec, RewardScaling


class GymnasiumVectorEnv:
    """Adapts `num_envs` Gymnasium environments to the `VectorEnv` protocol.

    Gymnasium's SyncVectorEnv is not used. In same-step mode it does not copy `final_obs` before
    the reset, so an environment that reuses its buffer overwrites it. It also batches every `info`
    into arrays of the first value's type, and adds about 25% to a step of 16 CartPoles.
    """

    def __init__(
        self,
        make_env: Callable[[], gymnasium.Env],
        num_envs: int,
        config: EnvConfig,
        reward_scaling: RewardScaling = "normalise",
    ) -> None:
        self._envs: list[gymnasium.Env] = []
        with ExitStack() as stack:
            for _ in range(num_envs):
                env, step_limit = make_env(), config.max_episode_steps
                stack.callback(env.close)
                self._envs.append(
                    gymnasium.wrappers.TimeLimit(env, step_limit) if step_limit else env
                )
                ACTIVITY.has_progressed = True
            self._preprocessor = ObservationPreprocessor(env.observation_space, config)
            self._action_converter = ActionConverter(env.action_space, config.preprocessing_version)
            self._exit_stack = stack.pop_all()
        self._frames: Frames = {}
        self._info_keys = config.info_keys
        self.spec = EnvSpec(
            actions=self._action_converter.spec,
            reward_scaling=reward_scaling,
            **self._preprocessor.spec_fields,
        )

    def reset(self, seeds: Sequence[int]) -> Frames:
        pairs = zip(self._envs, seeds, strict=True)
        frames = [self._preprocess(env.reset(seed=seed)[0]) for env, seed in pairs]
        return self._advance_frames(frames, list(range(len(frames))))

    def step(self, actions: np.ndarray) -> StepResult:
        frames, rewards, episode_ends = [], np.zeros(len(self._envs)), {}
        for index, action in enumerate(self._action_converter(actions)):
            env = self._envs[index]
            observation, reward, terminated, truncated, info = env.step(action)
            rewards[index : index + 1] = reward  # A slice also accepts an array of size 1.
            if terminated or truncated:
                episode_ends[index] = self._make_episode_end(index, observation, terminated, info)
                observation = env.reset()[0]
            frames.append(self._preprocess(observation))
        return StepResult(self._advance_frames(frames, list(episode_ends)), rewards, episode_ends)

    def close(self) -> None:
        """Close every environment, even if one of them raises."""
        self._exit_stack.close()

    def _preprocess(self, observation: Any) -> Frames:
        ACTIVITY.has_progressed = True
        return self._preprocessor(observation)

    def _advance_frames(self, frames: list[Frames], first_indices: list[int]) -> Frames:
        batch = batch_frames(frames)
        self._frames = self._preprocessor.stack_vectors(batch, self._frames, first_indices)
        return dict(self._frames)

    def _make_episode_end(
        self, index: int, observation: Any, terminated: bool, info: dict[str, Any]
    ) -> EpisodeEnd:
        previous = {key: values[index, None] for key, values in self._frames.items()}
        final = batch_frames([self._preprocess(observation)])
        final = self._preprocessor.stack_vectors(final, previous, [])
        return EpisodeEnd(
            {key: values[0] for key, values in final.items()},
            bool(terminated),
            read_episode_metrics(info, self._info_keys),
            bool(info.get("unseen")),
        )


class RepeatAction(gymnasium.Wrapper):
    """Repeats each action `frame_skip` times and sums the rewards.

    Unlike Gymnasium's RepeatAction, it accepts a reward array of size 1 and scales `render_fps`.
    """

    def __init__(self, env: gymnasium.Env, frame_skip: int) -> None:
        super().__init__(env)
        self._frame_skip = frame_skip
        if fps := env.metadata.get("render_fps"):
            self.metadata = env.metadata | {"render_fps": fps / frame_skip}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        total_reward: Any = 0.0
        for _ in range(self._frame_skip):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total_reward += reward
            if terminated or truncated:
                break
        return observation, total_reward, terminated, truncated, info


def make_env(
    env_id: str,
    config: EnvConfig,
    index: int,
    render_mode: str | None = None,
    *,
    adapter: Callable[[gymnasium.Env], gymnasium.Env] = lambda env: env,
) -> gymnasium.Env:
    """Construct one instance. `adapter` is a suite's wrapper, applied before the user's."""
    # A constructor may modify its arguments.
    options = {"disable_env_checker": True, **copy.deepcopy(config.kwargs)}
    if config.index_kwarg is not None:
        require(
            config.index_kwarg not in options,
            f"emulator.index_kwarg is {config.index_kwarg!r}, so emulator.kwargs cannot set it.",
        )
        options[config.index_kwarg] = index
    if config.max_episode_steps:
        # -1 removes the registered time limit, so that max_episode_steps can exceed it.
        options["max_episode_steps"] = -1
    if render_mode:
        options["render_mode"] = render_mode
    env = gymnasium.make(env_id, **options)
    with ExitStack() as stack:
        stack.callback(lambda: env.close())
        env = adapter(env)
        env = apply_wrappers(env, config)
        if config.preprocessing_version != 1:
            reject_running_statistics(env)
            env = ApiChecker(env)
        stack.pop_all()
    return env if config.frame_skip == 1 else RepeatAction(env, config.frame_skip or 1)


def make_vector_env(
    env_id: str,
    config: EnvConfig,
    env_indices: range,
    _thread_count: int,
    make_instance: Callable[[str, EnvConfig, int], gymnasium.Env] = make_env,
) -> GymnasiumVectorEnv:
    indices = iter(env_indices)
    return GymnasiumVectorEnv(
        lambda: make_instance(env_id, config, next(indices)), len(env_indices), config
    )


BACKEND = EnvBackend(
    make_env=make_env,
    make_vector_env=make_vector_env,
    defaults={"frame_skip": 1, "frame_stack": 1, "grey": False, "warmup_steps": 10_000},
    matches_gymnasium_make=lambda config: config.frame_skip == 1 and not config.wrappers,
    optional_settings=OPTIONAL_SETTINGS,
    runs_user_code=True,
)
