"""The rollout loop: steps a vector environment and splits its steps into trajectories."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from actors.activity import ACTIVITY
from actors.envs.process_state import GlobalGenerators
from actors.envs.vector_env import EpisodeEnd, Frames, VectorEnv
from actors.policy import EpsilonGreedyExploration, InferencePolicy
from curiosity.core.device import DeviceContext
from curiosity.data.trajectory import Trajectory
from curiosity.models.actor_critic import ActorCritic

Episode = dict[str, Any]
"""`score`, `length`, the episode metrics, and the rollout `step` at which it ended."""
RESERVED_EPISODE_KEYS = ("step", "score", "length", "explorer", "timed_out")
"""An episode metric with one of these names is recorded with the prefix `env_`."""


@dataclass(frozen=True)
class _Transition:
    """One step of every environment."""

    recurrent_state: np.ndarray
    actions: np.ndarray
    log_probs: np.ndarray
    rewards: np.ndarray
    episode_ends: dict[int, EpisodeEnd]
    episodes: list[Episode]
    policy_version: int


class RolloutCollector:
    """Collects consecutive rollouts of a vector environment, determined by one seed sequence.

    Each trajectory has `lookahead` extra steps, which are also the first steps of the next one. So
    every step is trained on once, with its full prediction horizon.
    """

    def __init__(
        self,
        vector_env: VectorEnv,
        agent: ActorCritic,
        device_context: DeviceContext,
        seed_sequence: np.random.SeedSequence,
        *,
        num_envs: int,
        rollout_length: int,
        lookahead: int,
        exploration: EpsilonGreedyExploration,
        is_greedy: bool = False,
    ) -> None:
        self._vector_env, self._device_context = vector_env, device_context
        self._rollout_length, self._trajectory_length = rollout_length, rollout_length + lookahead
        self._max_history_length = vector_env.spec.stack - 1
        self._explorer_count = exploration.num_envs
        seeds = seed_sequence.generate_state(num_envs + 2) >> 1
        policy_seed, *env_seeds, global_seed = seeds.tolist()
        # The policy has its own generator, so only environments draw from these.
        self._generators = GlobalGenerators(global_seed)
        self.policy = InferencePolicy(
            agent, device_context, num_envs, policy_seed, exploration, is_greedy=is_greedy
        )
        with self._generators:
            first_frames = vector_env.reset(env_seeds)
        self.policy.observe_first(first_frames)
        self._frames = [first_frames] * vector_env.spec.stack
        self._episode_lengths = [np.zeros(num_envs, np.int64)]
        self._scores = np.zeros(num_envs)
        self._transitions: list[_Transition] = []

    def collect_rollout(self, policy_version: int | None) -> tuple[Trajectory, list[Episode]]:
        """Return the next trajectory, and the episodes that end before its lookahead steps.

        `policy_version` is recorded with each new step. If it is None, actions are random.
        """
        with self._generators, torch.no_grad(), self._device_context.autocast(cache_weights=True):
            while len(self._transitions) < self._trajectory_length:
                self._collect_step(policy_version)
        trajectory, length = self._build_trajectory(), self._rollout_length
        episodes = [
            episode | {"step": time}
            for time, transition in enumerate(self._transitions[:length])
            for episode in transition.episodes
        ]
        del self._transitions[:length], self._frames[:length], self._episode_lengths[:length]
        return trajectory, episodes

    def _collect_step(self, policy_version: int | None) -> None:
        policy = self.policy
        recurrent_state = policy.recurrent_state.numpy()
        actions, log_probs = (
            policy.select_random_actions() if policy_version is None else policy.select_actions()
        )
        step = self._vector_env.step(actions)
        ACTIVITY.has_progressed = True
        policy.observe(step)
        self._scores += step.rewards
        self._frames.append(step.frames)
        self._episode_lengths.append(self._episode_lengths[-1] + 1)
        episodes = [self._finish_episode(index, end) for index, end in step.episode_ends.items()]
        self._transitions.append(
            _Transition(
                recurrent_state,
                actions,
                log_probs,
                step.rewards.astype(np.float32),
                step.episode_ends,
                episodes,
                policy_version or 0,
            )
        )

    def _finish_episode(self, env_index: int, episode_end: EpisodeEnd) -> Episode:
        """Return the episode's record, and reset the environment's score and length."""
        lengths = self._episode_lengths[-1]
        episode: Episode = {
            "step": 0,
            "score": float(self._scores[env_index]),
            "length": int(lengths[env_index]),
        }
        if env_index < self._explorer_count:
            episode["explorer"] = True
        self._scores[env_index] = lengths[env_index] = 0
        return episode | {
            f"env_{name}" if name in RESERVED_EPISODE_KEYS else name: value
            for name, value in episode_end.episode_metrics.items()
        }

    def _build_trajectory(self) -> Trajectory:
        steps, num_envs = self._transitions, len(self._scores)
        shape = len(steps), num_envs
        final_index = np.full(shape, -1, np.int32)
        terminated, final_observation_missing = np.zeros(shape, bool), np.zeros(shape, bool)
        final_entries: list[Frames] = []
        for time, step in enumerate(steps):
            for env_index, episode_end in step.episode_ends.items():
                final_index[time, env_index] = len(final_entries)
                terminated[time, env_index] = episode_end.terminated
                final_observation_missing[time, env_index] = episode_end.final_observation_missing
                final_entries.append(episode_end.final_observation)
        frames, final_observations = {}, {}
        for key, first in self._frames[0].items():
            frames[key] = np.stack([frame[key] for frame in self._frames])
            final_values = np.array([frame[key] for frame in final_entries], frames[key].dtype)
            final_observations[key] = final_values.reshape(-1, *first.shape[1:])
        history_lengths = np.minimum(self._episode_lengths, self._max_history_length)
        return Trajectory(
            frames=frames,
            history_lengths=history_lengths.astype(np.uint8),
            final_observations=final_observations,
            final_index=final_index,
            actions=np.stack([step.actions for step in steps]),
            log_probs=np.stack([step.log_probs for step in steps]),
            rewards=np.stack([step.rewards for step in steps]),
            terminated=terminated,
            final_observation_missing=final_observation_missing,
            policy_versions=np.array(
                [[step.policy_version] * num_envs for step in steps], np.int32
            ),
            is_first=np.stack(self._episode_lengths[:-1]) == 0,
            recurrent_state=steps[0].recurrent_state,
        )
