"""Collects rollouts from groups of environments, on a Ray actor or in the learner's process."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from actors.collector import RolloutCollector
from actors.envs.vector_env import VectorEnv
from curiosity.data.trajectory import RolloutMessage
from curiosity.models.actor_critic import ActorCritic
from curiosity.models.weights import load_flat_weights


@dataclass
class _Group:
    restart_index: int
    collector: RolloutCollector


class RolloutWorker:
    def __init__(
        self,
        agent: ActorCritic,
        make_vector_env: Callable[[int], VectorEnv],
        make_collector: Callable[[VectorEnv, ActorCritic, int, int], RolloutCollector],
    ) -> None:
        """`make_vector_env` takes a group, and `make_collector` a group and a restart index."""
        self.agent = agent
        self._make_vector_env, self._make_collector = make_vector_env, make_collector
        self._policy_version: int | None = None
        self._groups: dict[int, _Group] = {}
        self._vector_envs: dict[int, VectorEnv] = {}

    def collect_rollout(
        self,
        group: int,
        restart_index: int,
        policy_version: int | None,
        weights: np.ndarray | None,
    ) -> RolloutMessage:
        """Return the group's next rollout. Without `weights`, actions are random."""
        start_time = time.perf_counter()
        collector = self.get_collector(group, restart_index)
        if weights is not None and policy_version != self._policy_version:
            load_flat_weights(self.agent, weights)
            self._policy_version = policy_version
        trajectory, episodes = collector.collect_rollout(policy_version)
        return RolloutMessage(trajectory, episodes, time.perf_counter() - start_time)

    def get_collector(self, group: int, restart_index: int) -> RolloutCollector:
        """Return the group's collector. A new `restart_index` resets its environments."""
        current = self._groups.get(group)
        if current and current.restart_index == restart_index:
            return current.collector
        if group not in self._vector_envs:
            self._vector_envs[group] = self._make_vector_env(group)
        collector = self._make_collector(self._vector_envs[group], self.agent, group, restart_index)
        self._groups[group] = _Group(restart_index, collector)
        return collector

    def release_group(self, group: int) -> None:
        """Close the environments of a group that has moved to another actor."""
        self._groups.pop(group, None)
        if group in self._vector_envs:
            self._vector_envs.pop(group).close()

    def close(self) -> None:
        """Close every group, even if one of them raises."""
        with ExitStack() as stack:
            for group in self._vector_envs:
                stack.callback(self.release_group, group)
