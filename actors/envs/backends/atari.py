"""Atari games, on ale-py's native vector environment."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
from ale_py import ALEInterface, LoggerMode, roms
from ale_py.vector_env import AtariVectorEnv
from gymnasium.envs.registration import EnvSpec as Registration

from actors.config import EnvConfig
from actors.envs.backends.gymnasium import GymnasiumVectorEnv
from actors.envs.vector_env import (
    EnvBackend,
    EpisodeEnd,
    Frames,
    NamedActionEnv,
    StepResult,
    VectorEnv,
)
from curiosity.core.errors import InputError, RunError, format_unknown_name, require
from curiosity.data.specs import ActionSpec, EnvSpec

SUPPORTED_KWARGS = ("repeat_action_probability", "full_action_space", "noop_max", "use_fire_reset")
TRANSLATED_KWARGS = ("game", "frameskip", "obs_type", "max_num_frames_per_episode", "render_mode")
"""Registered keywords that `resolve_registration` accounts for."""
VARIANT_KWARGS = ("mode", "difficulty")
"""AtariVectorEnv lacks these, so they select `_make_variant_env`."""
DEFAULT_STICKY_PROBABILITY = 0.25
"""The default of `ale_py.env.AtariEnv`."""


def resolve_registration(
    registration: Registration, config: EnvConfig
) -> tuple[bool, dict[str, Any]]:
    """Return whether AtariVectorEnv supports every registered keyword, and the implied defaults."""
    if config.preprocessing_version == 1:
        return True, {}
    kwargs = registration.kwargs
    rom_name, name = str(kwargs.get("game")), registration.name.removesuffix("NoFrameskip")
    is_builtin_id = (
        registration.namespace in (None, "ALE")
        and name.lower() == rom_name.replace("_", "")
        and kwargs.get("max_num_frames_per_episode") == 108_000
    )
    if is_builtin_id:
        return True, {}
    frame_skip, obs_type = kwargs.get("frameskip", 4), kwargs.get("obs_type")
    defaults: dict[str, Any] = {"grey": obs_type != "rgb", "frame_stack": 4}
    if obs_type == "ram":
        return False, {}
    if (
        kwargs.keys() - {*SUPPORTED_KWARGS, *TRANSLATED_KWARGS}
        or obs_type not in (None, "rgb", "grayscale")
        or not isinstance(frame_skip, int)
        or "game" not in kwargs
        or registration.additional_wrappers
    ):
        return False, defaults
    frame_limits = [
        kwargs.get("max_num_frames_per_episode"),
        (registration.max_episode_steps or 0) * frame_skip,
    ]
    if frame_limit := min(filter(None, frame_limits), default=None):
        defaults["max_episode_steps"] = math.ceil(frame_limit / (config.frame_skip or frame_skip))
    return True, defaults | {"frame_skip": frame_skip}


def _resolve_options(env_id: str, config: EnvConfig) -> dict[str, Any]:
    """Validate `config.kwargs`, and add the id's sticky actions and action set."""
    known_names = (*SUPPORTED_KWARGS, *VARIANT_KWARGS)
    for name in config.kwargs:
        require(
            name in known_names,
            format_unknown_name("Atari keyword in emulator.kwargs", name, known_names),
        )
    registered_kwargs = gymnasium.spec(env_id).kwargs
    options = {
        name: registered_kwargs[name] for name in SUPPORTED_KWARGS if name in registered_kwargs
    }
    options = {"use_fire_reset": False, **options, **config.kwargs}
    if config.preprocessing_version != 1:
        options.setdefault("repeat_action_probability", DEFAULT_STICKY_PROBABILITY)
    sticky_probability = options.get("repeat_action_probability", 0.0)
    require(
        isinstance(sticky_probability, int | float) and 0 <= sticky_probability <= 1,
        "emulator.kwargs: repeat_action_probability must be from 0 to 1, "
        f"not {sticky_probability!r}.",
    )
    return options


class AtariVectorEnvAdapter:
    def __init__(
        self,
        env_id: str,
        config: EnvConfig,
        num_envs: int,
        thread_count: int,
        size: tuple[int, int] | None = None,
    ) -> None:
        height, width = size or (config.image_size, config.image_size)
        assert config.frame_skip
        assert config.frame_stack
        assert config.max_episode_steps
        options = _resolve_options(env_id, config)
        self._env = AtariVectorEnv(
            gymnasium.spec(env_id).kwargs["game"],
            num_envs,
            num_threads=min(thread_count, num_envs),
            autoreset_mode="SameStep",
            frameskip=config.frame_skip,
            maxpool=config.frame_skip > 1,
            max_num_frames_per_episode=min(config.max_episode_steps * config.frame_skip, 2**31 - 1),
            img_height=height,
            img_width=width,
            grayscale=bool(config.grey),
            stack_num=1,
            reward_clipping=False,
            **options,
        )
        assert isinstance(self._env.single_action_space, gymnasium.spaces.Discrete)
        self.action_names = [action.name.lower() for action in self._env.ale.get_action_set()]
        self._shape = (height, width, 1 if config.grey else 3)
        self.spec = EnvSpec(
            actions=ActionSpec(choices=(int(self._env.single_action_space.n),)),
            image=self._shape,
            stack=config.frame_stack,
            reward_scaling="clip",
            sticky_actions=options.get("repeat_action_probability", 0.0),
        )

    def reset(self, seeds: Sequence[int]) -> Frames:
        images: np.ndarray = self._env.reset(seed=np.array(seeds))[0]
        self._images = images.reshape(-1, *self._shape)
        return {"image": self._images}

    def step(self, actions: np.ndarray) -> StepResult:
        images, rewards, terminated, truncated, _ = self._env.step(actions[:, 0].copy())
        # ale-py leaves its frame-skip loop before it captures the screen, so `final_obs` is stale.
        episode_ends = {
            index: EpisodeEnd(
                {"image": self._images[index].copy()},
                terminated=bool(terminated[index]),
                episode_metrics={},
                final_observation_missing=True,
            )
            for index in np.flatnonzero(terminated | truncated).tolist()
        }
        self._images = images.reshape(-1, *self._shape)
        return StepResult({"image": self._images}, rewards, episode_ends)

    def close(self) -> None:
        self._env.close()


class AtariEnv(NamedActionEnv):
    """A vector environment of size 1 as a Gymnasium environment.

    AtariVectorEnv returns only resized frames. For rendering, a second instance in full resolution
    and RGB receives the same seed and actions.
    """

    def __init__(self, env_id: str, config: EnvConfig, render_mode: str | None) -> None:
        env = AtariVectorEnvAdapter(env_id, config, 1, 1)
        super().__init__(env.action_names, config.frame_skip or 1, render_mode)
        self.observation_space = gymnasium.spaces.Box(0, 255, env.spec.image, np.uint8)
        self._envs = [env]
        if render_mode:
            rgb_config, size = replace(config, grey=False), _read_screen_size(env_id)
            self._envs.append(AtariVectorEnvAdapter(env_id, rgb_config, 1, 1, size))
        self._images: list[np.ndarray] = []
        self._autoreset_frames: list[Frames] = []

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        first_frames, self._autoreset_frames = self._autoreset_frames, []
        # Without a seed, continue from the autoreset after the last episode, as in training.
        if seed is not None or not first_frames:
            seed = int(self.np_random.integers(2**31)) if seed is None else seed % 2**31
            first_frames = [env.reset([seed]) for env in self._envs]
        self._images = [frames["image"][0] for frames in first_frames]
        return self._images[0], {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if self._autoreset_frames or not self._images:
            raise gymnasium.error.ResetNeeded("No episode is running. Call reset first.")
        if not self.action_space.contains(action):
            raise InputError(f"action must be in {self.action_space}, not {action!r}.")
        steps = [env.step(np.array([[int(action)]])) for env in self._envs]
        if len({(step.rewards[0], len(step.episode_ends)) for step in steps}) > 1:
            raise RunError("The Atari instance for rendering has diverged from the environment.")
        reward, episode_end = float(steps[0].rewards[0]), steps[0].episode_ends.get(0)
        if not episode_end:
            self._images = [step.frames["image"][0] for step in steps]
            return self._images[0], reward, False, False, {}
        self._images = [step.episode_ends[0].final_observation["image"] for step in steps]
        self._autoreset_frames = [step.frames for step in steps]
        terminated = episode_end.terminated
        return self._images[0], reward, terminated, not terminated, {"unseen": True}

    def render(self) -> Any:
        return self._images[1] if self.render_mode else None

    def close(self) -> None:
        for env in self._envs:
            env.close()


def _read_screen_size(env_id: str) -> tuple[int, int]:
    ALEInterface.setLoggerMode(LoggerMode.Error)
    console = ALEInterface()
    console.loadROM(str(roms.get_rom_path(gymnasium.spec(env_id).kwargs["game"])))
    height, width = console.getScreenDims()
    return height, width


class _MarkFinalObservationMissing(gymnasium.Wrapper):
    """AtariPreprocessing also leaves its frame-skip loop before it captures the screen."""

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        self._observation, info = self.env.reset(**options)
        return self._observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, _ = self.env.step(action)
        if not (is_done := terminated or truncated):
            self._observation = observation
        return self._observation, reward, terminated, truncated, {"unseen": is_done}


def _make_variant_env(env_id: str, config: EnvConfig, render_mode: str | None) -> gymnasium.Env:
    """Construct a game with a `mode` or `difficulty`, and Gymnasium's equivalent preprocessing."""
    options = _resolve_options(env_id, config)
    require(
        not options.pop("use_fire_reset"),
        "emulator.kwargs: use_fire_reset cannot be combined with mode or difficulty.",
    )
    noop_max = options.pop("noop_max", 30)
    ALEInterface.setLoggerMode(LoggerMode.Error)
    env = gymnasium.make(
        env_id,
        max_episode_steps=-1,
        disable_env_checker=True,
        frameskip=1,
        max_num_frames_per_episode=None,
        render_mode=render_mode,
        **options,
    )
    frame_skip = config.frame_skip or 1
    env = gymnasium.wrappers.AtariPreprocessing(
        env,
        noop_max=noop_max,
        frame_skip=frame_skip,
        screen_size=config.image_size,
        grayscale_obs=bool(config.grey),
        grayscale_newaxis=True,
    )
    env.metadata = env.metadata | {"render_fps": 60 / frame_skip}
    return _MarkFinalObservationMissing(env)


def make_env(env_id: str, config: EnvConfig, _index: int, render_mode: str | None) -> gymnasium.Env:
    if config.kwargs.keys().isdisjoint(VARIANT_KWARGS):
        return AtariEnv(env_id, config, render_mode)
    return _make_variant_env(env_id, config, render_mode)


def make_vector_env(
    env_id: str, config: EnvConfig, env_indices: range, thread_count: int
) -> VectorEnv:
    if config.kwargs.keys().isdisjoint(VARIANT_KWARGS):
        return AtariVectorEnvAdapter(env_id, config, len(env_indices), thread_count)
    vector_env = GymnasiumVectorEnv(
        lambda: _make_variant_env(env_id, config, None), len(env_indices), config, "clip"
    )
    sticky_probability = _resolve_options(env_id, config).get("repeat_action_probability", 0.0)
    vector_env.spec = replace(vector_env.spec, sticky_actions=sticky_probability)
    return vector_env


BACKEND = EnvBackend(
    make_env=make_env,
    make_vector_env=make_vector_env,
    defaults={
        "frame_skip": 4,
        "frame_stack": 4,
        "grey": True,
        "max_episode_steps": 4500,
        "warmup_steps": 10_000,
    },
    resolve_registration=resolve_registration,
)
