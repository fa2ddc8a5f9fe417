"""The built-in maze, simulated and rendered in batches."""

from collections.abc import Sequence

import numpy as np

from actors.config import EnvConfig
from actors.envs.images import resize_image
from actors.envs.maze.env import RandomGoalMazeEnv
from actors.envs.maze.renderer import render_frames
from actors.envs.maze.simulation import EPISODE_STEPS, FRAMES_PER_STEP, NUM_ACTIONS, MazeSimulation
from actors.envs.maze.strips import FRAME_SIZE
from actors.envs.vector_env import EnvBackend, EpisodeEnd, Frames, StepResult
from curiosity.core.errors import require
from curiosity.data.specs import ActionSpec, EnvSpec


def _get_step_limit(config: EnvConfig) -> int:
    return min(config.max_episode_steps or EPISODE_STEPS, EPISODE_STEPS)


class MazeVectorEnv:
    def __init__(self, num_envs: int, config: EnvConfig) -> None:
        self._mazes = MazeSimulation(num_envs)
        self._num_envs, self._image_size, self._is_grayscale = (
            num_envs,
            config.image_size,
            bool(config.grey),
        )
        self._step_limit = _get_step_limit(config)
        self.spec = EnvSpec(
            actions=ActionSpec(choices=(NUM_ACTIONS,)),
            image=(self._image_size, self._image_size, 1 if self._is_grayscale else 3),
            stack=config.frame_stack or 1,
            reward_scaling="none",
        )

    def reset(self, seeds: Sequence[int]) -> Frames:
        for env_index, seed in zip(range(self._num_envs), seeds, strict=True):
            self._mazes.reset_env(env_index, np.random.default_rng(seed))
        return {"image": self._render_observations()}

    def step(self, actions: np.ndarray) -> StepResult:
        rewards = self._mazes.step(actions[:, 0])
        images, episode_ends = self._render_observations(), {}
        done_indices = np.flatnonzero(self._mazes.steps >= self._step_limit)
        for env_index in done_indices.tolist():
            final_observation = {"image": images[env_index].copy()}
            episode_ends[env_index] = EpisodeEnd(
                final_observation,
                terminated=False,
                episode_metrics=self._mazes.get_episode_metrics(env_index),
            )
            self._mazes.reset_env(env_index)
        if episode_ends:
            images[done_indices] = self._render_observations(done_indices)
        return StepResult({"image": images}, rewards, episode_ends)

    def close(self) -> None:
        """Do nothing: the mazes have no external resources."""

    def _render_observations(self, env_indices: slice | np.ndarray = slice(None)) -> np.ndarray:
        images = render_frames(self._mazes, env_indices)
        if self._image_size == FRAME_SIZE and not self._is_grayscale:
            return images
        return np.stack(
            [resize_image(image, self._image_size, self._is_grayscale) for image in images]
        )


def _validate_config(env_id: str, config: EnvConfig) -> None:
    require(
        not config.kwargs,
        f"{env_id} takes no emulator.kwargs. Remove {', '.join(map(repr, config.kwargs))}.",
    )
    require(
        config.frame_skip in (None, FRAMES_PER_STEP),
        f"emulator.frame_skip={config.frame_skip} is not supported: a step of {env_id} is always "
        f"{FRAMES_PER_STEP} frames. Leave it unset.",
    )


def make_vector_env(
    env_id: str, config: EnvConfig, env_indices: range, _thread_count: int
) -> MazeVectorEnv:
    _validate_config(env_id, config)
    return MazeVectorEnv(len(env_indices), config)


def make_env(
    env_id: str, config: EnvConfig, _index: int, render_mode: str | None
) -> RandomGoalMazeEnv:
    _validate_config(env_id, config)
    return RandomGoalMazeEnv(render_mode, _get_step_limit(config))


BACKEND = EnvBackend(
    make_env=make_env,
    make_vector_env=make_vector_env,
    defaults={
        "frame_skip": FRAMES_PER_STEP,
        "frame_stack": 1,
        "grey": False,
        "warmup_steps": 10_000,
    },
    matches_gymnasium_make=lambda config: True,
)
