"""A rollout, as actors record it on the host and as the learner holds it on its device."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

STEP_FIELDS = (
    "actions",
    "log_probs",
    "rewards",
    "terminated",
    "final_observation_missing",
    "is_first",
)
"""The [W, B, ...] fields that are copied unchanged from `Trajectory` to `DeviceTrajectory`."""


@dataclass(frozen=True)
class Trajectory:
    """W steps of B environments. Each frame is stored once; the learner rebuilds the stacks.

    The observation keys are "image" [H, W, C], "vector" [D] and, for an agent that observes its
    previous action or reward, "prev_action_reward" [E]. Each is optional.
    """

    frames: dict[str, np.ndarray]
    """[history + W + 1, B, ...]: the first stack's older frames, then one for each observation."""
    history_lengths: np.ndarray
    """[W + 1, B]: the number of frames before each observation that belong to its episode."""
    final_observations: dict[str, np.ndarray]
    """[K, ...]: the last frames of the episodes that ended, which were never acted on."""
    final_index: np.ndarray
    """[W, B]: the index into `final_observations` where a step ended its episode, else -1."""
    actions: np.ndarray
    """[W, B, A]"""
    log_probs: np.ndarray
    """[W, B], under the behavior policy."""
    rewards: np.ndarray
    """[W, B], extrinsic and unscaled."""
    terminated: np.ndarray
    """[W, B]. An episode end that is not a termination is a truncation."""
    final_observation_missing: np.ndarray
    """[W, B]: the environment returned no final observation, so the previous one is repeated."""
    is_first: np.ndarray
    """[W, B]: the step acted on the first observation of an episode."""
    policy_versions: np.ndarray
    """[W, B]: the number of updates applied to the behavior policy's weights."""
    recurrent_state: np.ndarray
    """[B, S], before the first step."""

    @property
    def dones(self) -> np.ndarray:
        """[W, B]: the step ended its episode."""
        return self.final_index >= 0

    @property
    def history(self) -> int:
        """The number of frames stored before the first observation's newest frame."""
        return len(next(iter(self.frames.values()))) - len(self.history_lengths)


@dataclass(frozen=True)
class DeviceTrajectory:
    """A `Trajectory` on the learner's device, in shapes that do not depend on episode ends."""

    frames: dict[str, Tensor]
    """[N, ...]: a pool of raw frames, in any order. Index 0 is always initialized."""
    frame_index: Tensor
    """[history + W + 1, B]: the pool index of each frame."""
    final_index: Tensor
    """[W, B]: the pool index of the final frame where a step ended its episode, else -1."""
    history_lengths: Tensor
    actions: Tensor
    log_probs: Tensor
    rewards: Tensor
    terminated: Tensor
    final_observation_missing: Tensor
    is_first: Tensor
    recurrent_state: Tensor
    env_ids: Tensor
    """[B]: the global index of each environment."""


def count_final_slots(dones: np.ndarray) -> int:
    """Return K, the number of final observation slots per environment, given `dones` [W, B].

    It is a power of 4, or W, so that a few CUDA graphs cover every pattern of episode ends.
    """
    slot_count, max_end_count = 1, dones.sum(0).max()
    while slot_count < max_end_count:
        slot_count *= 4
    return min(slot_count, len(dones))


@dataclass(frozen=True)
class RolloutMessage:
    """One rollout and the records of its completed episodes, as sent to the learner."""

    trajectory: Trajectory
    episodes: list[dict[str, Any]]
    seconds: float
    """The time that the actor spent collecting the rollout."""
