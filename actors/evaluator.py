"""Evaluate an agent on a fixed number of complete episodes."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from actors.collector import Episode, RolloutCollector
from actors.envs.registry import EnvFactory
from actors.envs.vector_env import VectorEnv
from actors.policy import EpsilonGreedyExploration
from curiosity.core.device import DeviceContext
from curiosity.core.errors import require
from curiosity.data.trajectory import Trajectory
from curiosity.models.actor_critic import ActorCritic

EVALUATION_ROLLOUT_LENGTH = 32
# More environments would amortize inference, but waste more steps after reaching their quotas.
MAX_NUM_ENVS = 8
MAX_STEPS_WITHOUT_TIME_LIMIT = 100_000
# Training seeds have the spawn key (group, restart_index), and no group has this index.
_SEED_KEY = 2**32 - 1


class EpisodeObserver(Protocol):
    """Receives the first episode, and constructs the single environment that runs it."""

    lookahead: int

    def make_vector_env(self, seed: int) -> VectorEnv: ...

    def observe_rollout(self, trajectory: Trajectory) -> None:
        """Take the next rollout and its lookahead steps, during which the episode may end."""


@dataclass(frozen=True)
class Evaluator:
    env_factory: EnvFactory
    agent: ActorCritic
    device_context: DeviceContext
    seed: int
    on_progress: Callable[[int, int], None] = lambda episodes, steps: None
    """Called with the numbers of episodes and steps since the previous call."""
    is_greedy: bool = False

    def run_episodes(
        self, episode_count: int, observer: EpisodeObserver | None = None
    ) -> list[Episode]:
        """Run `episode_count` episodes, with a fixed quota per environment.

        Taking the first episodes to end would bias the result toward short ones.
        """
        # The first episode has its own environment, so that recording it changes no other episode.
        first_env = (
            observer.make_vector_env(self.seed)
            if observer
            else self.env_factory.make_vector_env(1, seed=self.seed)
        )
        episodes = self._collect_episodes(first_env, [1], seed_index=0, observer=observer)
        if remaining := episode_count - 1:
            num_envs = math.ceil(remaining / math.ceil(remaining / MAX_NUM_ENVS))
            quotas = [len(range(index, remaining, num_envs)) for index in range(num_envs)]
            seed = np.random.SeedSequence(self.seed, spawn_key=(_SEED_KEY,))
            vector_env = self.env_factory.make_vector_env(num_envs, seed=seed)
            episodes += self._collect_episodes(vector_env, quotas, seed_index=1)
        return episodes

    def _collect_episodes(
        self,
        vector_env: VectorEnv,
        quotas: list[int],
        seed_index: int,
        observer: EpisodeObserver | None = None,
    ) -> list[Episode]:
        by_env: list[list[Episode]] = [[] for _ in quotas]
        with closing(vector_env):
            collector = RolloutCollector(
                vector_env,
                self.agent,
                self.device_context,
                np.random.SeedSequence(self.seed, spawn_key=(_SEED_KEY, seed_index)),
                num_envs=len(quotas),
                rollout_length=EVALUATION_ROLLOUT_LENGTH,
                lookahead=observer.lookahead if observer else 0,
                exploration=EpsilonGreedyExploration(),
                is_greedy=self.is_greedy,
            )
            step_count = 0
            while pending := [i for i, quota in enumerate(quotas) if len(by_env[i]) < quota]:
                earliest_start = min(_sum_lengths(by_env[index]) for index in pending)
                self._check_episode_length(step_count - earliest_start)
                trajectory, episodes = collector.collect_rollout(0)
                if observer:
                    observer.observe_rollout(trajectory)
                new_episode_count = 0
                for index, episode in _attach_env_indices(trajectory, episodes):
                    if len(by_env[index]) < quotas[index]:
                        by_env[index].append(episode)
                        new_episode_count += 1
                step_count += EVALUATION_ROLLOUT_LENGTH
                self.on_progress(new_episode_count, EVALUATION_ROLLOUT_LENGTH * len(pending))
        return [episode for episodes in by_env for episode in episodes]

    def _check_episode_length(self, length: int) -> None:
        env_factory = self.env_factory
        registered_limit = env_factory.registration and env_factory.registration.max_episode_steps
        require(
            length < MAX_STEPS_WITHOUT_TIME_LIMIT
            or env_factory.config.max_episode_steps
            or registered_limit,
            f"An episode of {env_factory.id} has lasted {length:,} steps and has no time limit, "
            "so it may never end. Set --max-episode-steps.",
        )


def _sum_lengths(episodes: list[Episode]) -> int:
    return sum(episode["length"] for episode in episodes)


def _attach_env_indices(
    trajectory: Trajectory, episodes: list[Episode]
) -> Iterator[tuple[int, Episode]]:
    """Yield each episode's environment index, and its record with `timed_out` replacing `step`."""
    for (time, index), episode in zip(
        np.argwhere(trajectory.dones[:EVALUATION_ROLLOUT_LENGTH]), episodes, strict=True
    ):
        record = {name: value for name, value in episode.items() if name != "step"}
        yield int(index), record | {"timed_out": not trajectory.terminated[time, index]}
