"""The `RolloutSource` protocol, and its in-process implementation."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np
import torch

from cluster.training.builder import make_worker
from cluster.training.run_spec import RunSpec
from cluster.training.serialization import Allocator
from cluster.training.threads import count_usable_cores
from curiosity.core.device import DeviceContext
from curiosity.data.trajectory import RolloutMessage


@dataclass(frozen=True)
class DecodedRollout:
    group: int
    actor_index: int
    message: RolloutMessage
    wire_bytes: int


@dataclass(frozen=True)
class SourceStatus:
    actors: list[tuple[str | None, list[int]]]
    """Each actor's node address (None until it is ready) and its groups."""
    actor_restarts: int = 0
    """Since the previous status."""
    log_messages: list[str] = field(default_factory=list)
    """Since the previous status."""


@dataclass(frozen=True)
class SourceContext:
    """The arguments that a `Trainer` passes to its source."""

    run_spec: RunSpec
    device_context: DeviceContext
    restart_counts: list[int]
    """Each group's restart index, which seeds its episodes. The source increments it in place."""
    allocate: Allocator
    """Provides the host buffer for a rollout's frames, [B, frames, ...]."""


class RolloutSource(Protocol):
    """Returns each group's rollouts in order. After a gap, the group starts new episodes."""

    def publish_weights(self, policy_version: int, weights: torch.Tensor) -> None:
        """Use flat `weights` [P] for later requests. Before the first call, actions are random."""

    def request_rollouts(self, groups: Iterable[int]) -> None:
        """Request one more rollout from each of `groups`."""

    def get_rollouts(self, count: int, timeout: float) -> list[DecodedRollout]:
        """Return `count` rollouts, or none if they are not ready in `timeout` seconds."""

    def get_active_actors(self) -> list[int]:
        """Return the indices of the actors that have groups."""

    def get_status(self) -> SourceStatus: ...

    def close(self) -> None: ...


class LocalRolloutSource:
    """Collects on the calling thread, with the weights that were current at each request.

    It therefore reproduces the policy lag, and the rollouts, of Ray actors.
    """

    def __init__(self, context: SourceContext) -> None:
        self._context = context
        self.worker = make_worker(context.run_spec, count_usable_cores())
        self._log_messages = context.run_spec.log_messages
        self._policy: tuple[int | None, np.ndarray | None] = None, None
        self._requests: deque[tuple[int, int | None, np.ndarray | None]] = deque()

    def publish_weights(self, policy_version: int, weights: torch.Tensor) -> None:
        self._policy = policy_version, self._context.device_context.to_host(weights)

    def request_rollouts(self, groups: Iterable[int]) -> None:
        self._requests.extend((group, *self._policy) for group in groups)

    def get_rollouts(self, count: int, timeout: float) -> list[DecodedRollout]:
        learner_thread_count = torch.get_num_threads()
        # As on a Ray actor, since the thread count changes rounding.
        torch.set_num_threads(1)
        try:
            return [self._collect_rollout(*self._requests.popleft()) for _ in range(count)]
        finally:
            torch.set_num_threads(learner_thread_count)

    def _collect_rollout(
        self, group: int, policy_version: int | None, weights: np.ndarray | None
    ) -> DecodedRollout:
        restart_index = 0 if weights is None else self._context.restart_counts[group]
        message = self.worker.collect_rollout(group, restart_index, policy_version, weights)
        if weights is not None:
            frames = {
                key: self._copy_to_buffer(array) for key, array in message.trajectory.frames.items()
            }
            message = replace(message, trajectory=replace(message.trajectory, frames=frames))
        return DecodedRollout(group, 0, message, 0)

    def _copy_to_buffer(self, frames: np.ndarray) -> np.ndarray:
        """Copy `frames` [frames, B, ...] to a pooled buffer, and return a view of that shape."""
        buffer = self._context.allocate(frames.swapaxes(0, 1).shape, frames.dtype).swapaxes(0, 1)
        buffer[:] = frames
        return buffer

    def get_active_actors(self) -> list[int]:
        return [0]

    def get_status(self) -> SourceStatus:
        messages, self._log_messages = self._log_messages, []
        groups = list(range(self._context.run_spec.config.group_count))
        return SourceStatus([("local", groups)], log_messages=messages)

    def close(self) -> None:
        self.worker.close()
