"""The training batch: a trajectory on the learner's device, with normalized observations."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from curiosity.core.device import DeviceContext
from curiosity.core.errors import InputError
from curiosity.core.workspace import Workspace
from curiosity.data.env_state import EnvState, ScanStep, StateDict
from curiosity.data.frame_stack import FrameStackBuffer, Normalize, Observations
from curiosity.data.trajectory import DeviceTrajectory, Trajectory, count_final_slots
from curiosity.data.trajectory_buffer import TrajectoryBuffer

_TRAJECTORY_STEP_FIELDS = ("actions", "log_probs", "rewards", "terminated", "is_first")
_STEP_FIELDS = ("next_observation_indices", "ended", "unseen", *_TRAJECTORY_STEP_FIELDS)
_INDEX_FIELDS = ("observation_indices", "final_observation_indices")
_ENV_FIELDS = ("env_ids", "recurrent_state")


def _find_final_times(ended: Tensor, slot_count: int) -> Tensor:
    """Return the time indices where `ended` [W, B] is true, [K, B], with 0 in unused slots."""
    slots = torch.where(ended, ended.cumsum(0) - 1, slot_count).clamp(max=slot_count)
    times = torch.arange(len(ended), device=ended.device)[:, None].expand_as(slots)
    return slots.new_zeros(slot_count + 1, ended.shape[1]).scatter_(0, slots, times)[:-1]


def _select_next(ended: Tensor, values: Tensor, final_values: Tensor) -> Tensor:
    """Implement `Batch.select_next`, given `ended` [N, B]."""
    step_count, num_envs = ended.shape
    next_times = torch.arange(1, step_count + 1, device=ended.device)[:, None]
    times = torch.where(ended, step_count + ended.cumsum(0), next_times)
    index = times * num_envs + torch.arange(num_envs, device=ended.device)
    candidates = torch.cat([values, final_values]).flatten(0, 1)
    return candidates.index_select(0, index.flatten()).unflatten(0, index.shape)


@dataclass(frozen=True)
class Batch:
    """W consecutive steps of B environments, as time-major tensors on the learner's device.

    The first T = `rollout_length` steps receive an intrinsic reward and are trained on. The other
    W - T are the lookahead of the built-in multi-step reward. For a user's reward W = T, so every
    [W, B] field is [T, B].

    Each environment has K slots for final observations. Its episode ends fill them in time order,
    and nothing refers to the unused ones. No shape depends on a tensor's values.

    A reward may keep a batch, unless it is `capturable`: then the next update overwrites it.
    """

    frame_stacks: FrameStackBuffer
    """All observations of the batch, addressed by observation index."""
    rollout_length: int
    """T, the number of steps without the lookahead."""
    observation_indices: Tensor
    """[W + 1, B] indices into `frame_stacks` of the observations that the policy acts on."""
    final_observation_indices: Tensor
    """[K, B] indices into `frame_stacks` of the final observation slots."""
    next_observation_indices: Tensor
    """[W, B] index of each step's next observation: the final observation where `ended`."""
    actions: Tensor
    """[W, B, A] zero-based int64 indices or unclipped float32 controls. A = `spec.actions.size`."""
    log_probs: Tensor
    """[W, B] log-probabilities of `actions` under the behavior policy."""
    rewards: Tensor
    """[W, B] unscaled extrinsic rewards."""
    ended: Tensor
    """[W, B] bool: the step ended its episode, by termination or truncation."""
    terminated: Tensor
    """[W, B] bool: the step reached a terminal state. `ended & ~terminated` is a truncation."""
    unseen: Tensor
    """[W, B] bool: the final observation is missing, so the next one repeats the current one."""
    is_first: Tensor
    """[W, B] bool: the step acted on the first observation of an episode."""
    env_ids: Tensor
    """[B] global index of each environment."""
    recurrent_state: Tensor
    """[B, S] state of the policy's recurrent core before the first step. S = 0 without one."""
    features: Tensor | None = None
    """[N, ...] result of the reward's `precompute_batch_features`, from before this update."""
    reward_state: EnvState | None = None
    """The storage behind `env_state` and `scan`. It is None in `calibrate` and `losses`."""

    @classmethod
    def build(
        cls,
        trajectory: DeviceTrajectory,
        rollout_length: int,
        final_slot_count: int,
        normalize: Normalize,
        device_context: DeviceContext,
        *,
        workspace: Workspace | None = None,
        prestack: bool = False,
    ) -> Batch:
        """Normalize and index `trajectory`.

        Args:
            trajectory: W steps of B environments.
            rollout_length: T.
            final_slot_count: K, at least the number of episode ends of any one environment.
            normalize: Converts raw frames to network inputs.
            device_context: The device of `trajectory`, and the dtype for images.
            workspace: If given, every batch is written to its memory, whatever K is.
            prestack: See `FrameStackBuffer`.
        """
        step_count, num_envs = trajectory.rewards.shape
        spare_capacity = (step_count - final_slot_count) * num_envs if workspace else 0
        workspace = workspace or Workspace()
        ended = workspace.store("ended", trajectory.final_index >= 0)
        frame_stacks = FrameStackBuffer(
            trajectory,
            _find_final_times(ended, final_slot_count),
            normalize,
            device_context,
            workspace,
            spare_capacity=spare_capacity,
            prestack=prestack,
        )
        all_indices = frame_stacks.observation_indices.view(-1, num_envs)
        indices, final_indices = all_indices.split([step_count + 1, final_slot_count])
        next_indices = _select_next(ended, indices, final_indices)
        next_indices = workspace.store("next_observation_indices", next_indices)
        names = (*_TRAJECTORY_STEP_FIELDS, *_ENV_FIELDS)
        fields = {name: getattr(trajectory, name) for name in names}
        fields["unseen"] = trajectory.final_observation_missing
        return cls(
            frame_stacks,
            rollout_length,
            indices,
            final_indices,
            next_indices,
            ended=ended,
            **fields,
        )

    @classmethod
    def from_trajectory(
        cls,
        trajectory: Trajectory,
        env_ids: np.ndarray,
        rollout_length: int,
        normalize: Normalize,
        device_context: DeviceContext,
    ) -> Batch:
        """Build a batch of the environments `env_ids` [B] in new memory, outside an update."""
        buffer = TrajectoryBuffer(trajectory, len(env_ids), device_context)
        buffer.load([trajectory], env_ids)
        slot_count = count_final_slots(trajectory.dones)
        return cls.build(buffer.trajectory, rollout_length, slot_count, normalize, device_context)

    @property
    def device_context(self) -> DeviceContext:
        """The device and compute precision."""
        return self.frame_stacks.device_context

    @property
    def num_envs(self) -> int:
        """B, the number of environments."""
        return self.observation_indices.shape[1]

    @property
    def observations(self) -> Observations:
        """The normalized float32 observations that the policy acted on.

        "image" is [T, B, stack × C, height, width], oldest frame first, and "vector" is [T, B, D].
        Only the keys that the environment provides are present, and "prev_action_reward"
        [T, B, E] if the agent observes its previous action or reward.
        """
        return self._read_observations(self.observation_indices[: self.rollout_length])

    @property
    def next_observations(self) -> Observations:
        """The observations after each step, with the keys and shapes of `observations`.

        Where `ended`, this is the episode's final observation, never the reset observation.
        """
        return self._read_observations(self.next_observation_indices[: self.rollout_length])

    @property
    def env_state(self) -> StateDict:
        """The reward's per-environment tensors, [B, ...] each, stored when `reward` returns."""
        return self._get_reward_state().values

    def scan(self, step: ScanStep, *inputs: Tensor) -> Tensor:
        """Call `state, output = step(state, *inputs[t])` for each t, and stack the outputs.

        Args:
            step: Maps `env_state` and one step's inputs, [B, ...] each, to the next state and an
                output [B, ...]. The state is first reset in the environments where `is_first[t]`.
            *inputs: [T, B, ...] each.

        Returns:
            The outputs, [T, B, ...].

        Raises:
            InputError: If called outside `reward` or twice on one batch, if an input is not
                [T, B, ...], or if `step` changes the state's keys or shapes.
        """
        return self._get_reward_state().scan(step, self.is_first[: self.rollout_length], inputs)

    def _get_reward_state(self) -> EnvState:
        if self.reward_state is None:
            raise InputError(
                "batch.env_state and batch.scan are available only in `reward`, the one method "
                "that receives each environment's steps in order and exactly once."
            )
        return self.reward_state

    def _read_observations(self, indices: Tensor) -> Observations:
        """Return float32 copies, [T, B, ...] each, of the observations at `indices` [T, B]."""
        return {
            key: value.unflatten(0, indices.shape).to(torch.float32, copy=True)
            for key, value in self.frame_stacks.read(indices).items()
        }

    def get_features(self, indices: Tensor) -> Tensor:
        """Return `features` at the observation `indices` (any shape), [*indices.shape, ...]."""
        assert self.features is not None
        return self.features.index_select(0, indices.flatten()).unflatten(0, indices.shape)

    def find_final_times(self) -> Tensor:
        """Return the time index of the step that each slot's final observation follows, [K, B]."""
        return _find_final_times(self.ended, len(self.final_observation_indices))

    def select_next(self, values: Tensor, final_values: Tensor) -> Tensor:
        """Return the value at the next observation of each of the first N steps, [N, B, ...].

        Args:
            values: [N + 1, B, ...] at `observation_indices[: N + 1]`.
            final_values: [K, B, ...] at `final_observation_indices`.
        """
        return _select_next(self.ended[: len(values) - 1], values, final_values)

    def encode_transitions(
        self, network: Callable[[Observations], Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Return `network`'s outputs at the observations and next observations, [W, B, ...] each.

        Each observation is encoded once.
        """
        indices = [self.observation_indices, self.final_observation_indices]
        encoded = self.frame_stacks.map(network, torch.cat(indices))
        values, final_values = encoded.split(list(map(len, indices)))
        return values[:-1], self.select_next(values, final_values)

    def select_envs(self, env_indices: Tensor) -> Batch:
        """Return the T steps of `env_indices` [M], each below B, without the lookahead."""
        fields = {name: getattr(self, name)[: self.rollout_length] for name in _STEP_FIELDS}
        fields |= {
            "observation_indices": self.observation_indices[: self.rollout_length + 1],
            "final_observation_indices": self.final_observation_indices,
        }
        return self._replace_tensors(
            {name: value.index_select(1, env_indices) for name, value in fields.items()}
            | {name: getattr(self, name).index_select(0, env_indices) for name in _ENV_FIELDS}
        )

    def select_steps(self, step_indices: Tensor) -> Batch:
        """Return the steps at `step_indices` [M], numbered t × B + b, as a [1, M] batch.

        Their `recurrent_state` is that of t = 0, so this is for feed-forward networks.
        """
        env_indices = step_indices % self.num_envs
        fields = {
            name: getattr(self, name).flatten(0, 1).index_select(0, step_indices)[None]
            for name in _STEP_FIELDS
        }
        fields |= {name: getattr(self, name).index_select(0, env_indices) for name in _ENV_FIELDS}
        index_pairs = torch.stack([step_indices, step_indices + self.num_envs])
        fields["observation_indices"] = self.observation_indices.flatten()[index_pairs]
        fields["final_observation_indices"] = fields["next_observation_indices"]
        return replace(self._replace_tensors(fields), rollout_length=1)

    def split_envs(self) -> Iterator[Batch]:
        """Yield a few environments at a time, with the lookahead, to bound activation memory."""
        envs_per_chunk = max(1, 2 * self.device_context.chunk_size // self.rollout_length)
        for start in range(0, self.num_envs, envs_per_chunk):
            envs = slice(start, start + envs_per_chunk)
            yield self._replace_tensors(
                {name: getattr(self, name)[:, envs] for name in (*_INDEX_FIELDS, *_STEP_FIELDS)}
                | {name: getattr(self, name)[envs] for name in _ENV_FIELDS}
            )

    def clone(self) -> Batch:
        """Return a copy that the next update does not overwrite."""
        tensors = {
            name: value.clone() for name, value in vars(self).items() if torch.is_tensor(value)
        }
        return replace(self._replace_tensors(tensors), frame_stacks=self.frame_stacks.clone())

    def _replace_tensors(self, tensors: dict[str, Any]) -> Batch:
        return replace(self, reward_state=None, **tensors)
