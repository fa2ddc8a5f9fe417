"""`envpool/ID`: EnvPool's native vector environments."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import envpool
import gymnasium
import numpy as np
from envpool.registration import registry

from actors.config import EnvConfig
from actors.envs.backends.episode_metrics import SUCCESS_KEYS, read_episode_metrics
from actors.envs.backends.minigrid import get_observation_defaults
from actors.envs.preprocessing import ObservationPreprocessor, index_batch
from actors.envs.spaces import ActionConverter
from actors.envs.vector_env import EnvBackend, EpisodeEnd, Frames, StepResult
from curiosity.core.errors import InputError, format_unknown_name, require
from curiosity.data.specs import EnvSpec

ID_PREFIX = "envpool/"
RESERVED_KWARGS = {
    *("num_envs", "batch_size", "num_threads", "seed", "env_seed", "max_num_players"),
    *("render_mode", "auto_reset", "episodic_life", "reward_clip"),
}
"""Foray sets these, or depends on their defaults."""


class EnvPoolTask:
    """A validated id and its options. EnvPool takes seeds only at construction."""

    def __init__(self, env_id: str, config: EnvConfig) -> None:
        self._name, self._family = env_id.removeprefix(ID_PREFIX), _get_family(env_id)
        self._info_keys = config.info_keys
        self.is_atari = self._family == "atari"
        self.final_observation_missing = self.is_atari
        """Atari leaves its frame-skip loop before it captures the screen."""
        options: dict[str, Any] = {}
        if self.is_atari:
            options = {
                "stack_num": 1,
                "frame_skip": config.frame_skip,
                "gray_scale": config.grey,
                "img_height": config.image_size,
                "img_width": config.image_size,
            }
        require(
            self.is_atari or config.frame_skip == 1,
            f"emulator.frame_skip must be 1 for {env_id}, not {config.frame_skip}.",
        )
        reserved = sorted(config.kwargs.keys() & {*RESERVED_KWARGS, *options})
        require(not reserved, f"emulator.kwargs cannot set {', '.join(reserved)} for {env_id}.")
        self._options = options | config.kwargs
        spec = envpool.make_spec(self._name, **self._options)
        self.native_config: dict[str, Any] = spec.config._asdict()
        self._require_supported(env_id, config)
        with warnings.catch_warnings(action="ignore"):  # Some bounds overflow their dtype.
            self.observation_space = spec.gymnasium_observation_space
            self.action_space = spec.gymnasium_action_space

    def make_pool(
        self, seeds: Sequence[int], thread_count: int = 1, render_mode: str | None = None
    ) -> Any:
        with warnings.catch_warnings(action="ignore"):
            pool = envpool.make_gymnasium(
                self._name,
                num_envs=len(seeds),
                num_threads=min(thread_count, len(seeds)),
                seed=list(seeds),
                render_mode=render_mode,
                **self._options,
            )
            _ = pool.observation_space  # It is built on first use, with the same warnings.
        return pool

    def extract_info(self, info: Mapping[str, Any], index: int, reward: float) -> dict[str, Any]:
        """Return the entries of the batched `info` that environment `index` reports."""
        if unknown := [key for key in self._info_keys if key not in info]:
            message = format_unknown_name("info key", unknown[0], info)
            raise InputError(f"emulator.info_keys: {message}")
        keys = [key for key in (*SUCCESS_KEYS, *self._info_keys) if key in info]
        success = {"success": reward > 0} if self._family == "minigrid" else {}
        return success | {key: index_batch(info[key], index) for key in keys}

    def _require_supported(self, env_id: str, config: EnvConfig) -> None:
        player_count = self.native_config["max_num_players"]
        require(player_count == 1, f"{env_id} has {player_count} players. Foray trains one agent.")
        require(
            not self.native_config.get("auto_reset"),
            f"{env_id} replaces each final observation with the next episode's first. "
            f"Use {env_id.replace('-AutoReset', '')}.",
        )
        native_limit = self.native_config["max_episode_steps"]
        require(
            # BabyAI has 0, and derives each episode's limit from its mission.
            not native_limit or (config.max_episode_steps or 0) <= native_limit,
            f"emulator.max_episode_steps={config.max_episode_steps} exceeds the time limit of "
            f"{env_id}, {native_limit}. Raise that with max_episode_steps in emulator.kwargs.",
        )


class EnvPoolVectorEnv:
    """Replaces EnvPool's next-step autoreset with a reset of the environments that have ended."""

    def __init__(self, env_id: str, config: EnvConfig, num_envs: int, thread_count: int) -> None:
        self._task = task = EnvPoolTask(env_id, config)
        self._config, self._thread_count = config, thread_count
        self._preprocessor = ObservationPreprocessor(task.observation_space, config)
        self._action_converter = ActionConverter(task.action_space)
        self._pool: Any = None
        self._frames: Frames = {}
        self._episode_lengths = np.zeros(num_envs, np.int64)
        self.spec = EnvSpec(
            actions=self._action_converter.spec,
            reward_scaling="clip" if task.is_atari else "normalise",
            sticky_actions=task.native_config.get("repeat_action_probability", 0.0),
            **self._preprocessor.spec_fields,
        )

    def reset(self, seeds: Sequence[int]) -> Frames:
        self.close()
        self._pool = self._task.make_pool(seeds, self._thread_count)
        self._episode_lengths[:] = 0
        observations, info = self._pool.reset()
        # Rejects bad `info_keys` before the first episode ends.
        read_episode_metrics(self._task.extract_info(info, 0, 0), self._config.info_keys)
        frames = self._preprocessor.convert_batch(observations, len(seeds))
        self._frames = self._preprocessor.stack_vectors(frames, None, list(range(len(seeds))))
        return dict(self._frames)

    def step(self, actions: np.ndarray) -> StepResult:
        preprocessor = self._preprocessor
        native_actions = np.array(self._action_converter(actions))
        observations, rewards, terminated, truncated, info = self._pool.step(native_actions)
        frames = preprocessor.convert_batch(observations, len(actions))
        dones = terminated | truncated
        if step_limit := self._config.max_episode_steps:
            self._episode_lengths += 1
            dones |= self._episode_lengths >= step_limit
            self._episode_lengths[dones] = 0
        episode_ends = {}
        if done_indices := np.flatnonzero(dones).tolist():
            is_missing = self._task.final_observation_missing
            final_frames = preprocessor.stack_vectors(frames, self._frames, [])
            for index in done_indices:
                repeats = is_missing and bool(terminated[index] or truncated[index])
                source = self._frames if repeats else final_frames
                episode_info = self._task.extract_info(info, index, rewards[index])
                episode_ends[index] = EpisodeEnd(
                    {key: values[index].copy() for key, values in source.items()},
                    bool(terminated[index]),
                    read_episode_metrics(episode_info, self._config.info_keys),
                    repeats,
                )
            observations = self._pool.reset(np.array(done_indices, np.int32))[0]
            for key, values in preprocessor.convert_batch(observations, len(done_indices)).items():
                frames[key][done_indices] = values
        self._frames = preprocessor.stack_vectors(frames, self._frames, done_indices)
        return StepResult(dict(self._frames), rewards.astype(np.float64), episode_ends)

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()
        self._pool = None


class EnvPoolEnv(gymnasium.Env):
    """A pool of size 1 as a Gymnasium environment. A reset with a seed builds a new pool."""

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, env_id: str, config: EnvConfig, render_mode: str | None) -> None:
        require(
            render_mode in (None, "rgb_array"),
            f"render_mode={render_mode!r} is not supported by {env_id}. Use 'rgb_array'.",
        )
        self._task, self.render_mode = EnvPoolTask(env_id, config), render_mode
        self.observation_space = self._task.observation_space
        self.action_space = self._task.action_space
        self._pool: Any = None
        self._observation: Any = None
        self._is_running = False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None or self._pool is None:
            self.close()
            seed = int(self.np_random.integers(2**31)) if seed is None else seed % 2**31
            self._pool = self._task.make_pool([seed], render_mode=self.render_mode)
        self._observation, self._is_running = index_batch(self._pool.reset()[0], 0), True
        return self._observation, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not self._is_running:
            raise gymnasium.error.ResetNeeded("No episode is running. Call reset first.")
        actions = np.asarray([action], self.action_space.dtype)
        # EnvPool does not check bounds, and an invalid action can crash the process.
        if not self.action_space.contains(actions[0]):
            raise InputError(f"action must be in {self.action_space}, not {action!r}.")
        observations, rewards, terminated, truncated, batch_info = self._pool.step(actions)
        self._is_running = not (terminated[0] or truncated[0])
        info = self._task.extract_info(batch_info, 0, rewards[0])
        if self._is_running or not self._task.final_observation_missing:
            self._observation = index_batch(observations, 0)
        else:
            info["unseen"] = True
        return self._observation, float(rewards[0]), bool(terminated[0]), bool(truncated[0]), info

    def render(self) -> Any:
        return self._pool.render()[0] if self.render_mode else None

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()
        self._pool, self._is_running = None, False


def _get_family(env_id: str) -> str:
    name = env_id.removeprefix(ID_PREFIX)
    if name not in registry.specs:
        known_ids = [ID_PREFIX + known for known in registry.specs]
        raise InputError(format_unknown_name("environment", env_id, known_ids))
    family: str = registry.specs[name][0].removeprefix("envpool.")
    require(
        family != "vizdoom",
        f"{env_id} is not supported: EnvPool's ViZDoom has shaped rewards, so its scores are not "
        "the scenario's. Use a ViZDoom id, such as VizdoomBasic-v1.",
    )
    return family


def get_id_defaults(env_id: str, config: EnvConfig) -> dict[str, Any]:
    family = _get_family(env_id)
    if family == "minigrid":
        return get_observation_defaults(env_id.removeprefix(ID_PREFIX), config)
    return {"frame_skip": 4, "frame_stack": 4, "grey": True} if family == "atari" else {}


BACKEND = EnvBackend(
    make_env=lambda env_id, config, _index, render_mode: EnvPoolEnv(env_id, config, render_mode),
    make_vector_env=lambda env_id, config, env_indices, thread_count: EnvPoolVectorEnv(
        env_id, config, len(env_indices), thread_count
    ),
    defaults={"frame_skip": 1, "frame_stack": 1, "grey": False, "warmup_steps": 10_000},
    get_id_defaults=get_id_defaults,
    optional_settings=("image_layout", "observation_keys", "observation_types", "info_keys"),
)
