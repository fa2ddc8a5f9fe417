"""Recent rollouts for UNREAL's auxiliary losses, in fixed buffers on the learner's device."""

from collections import deque
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from curiosity.auxiliary.reward_prediction import WINDOW_LENGTH
from curiosity.core.errors import require
from curiosity.core.sampling import sample_indices
from curiosity.data.trajectory import STEP_FIELDS, DeviceTrajectory, count_final_slots


@dataclass(frozen=True)
class _Entry:
    """The host's record of one update's rollouts."""

    sequences: slice
    frame_indices: np.ndarray
    final_slot_count: int


def _view_as_int64(frames: Tensor) -> Tensor:
    """Flatten `frames` [N, ...] to [N, M], as int64 if their size allows.

    `index_copy_` moves one element at a time, so it is 8 times faster on 8-byte elements.
    """
    flat = frames.flatten(1)
    return flat.view(torch.int64) if flat[0].nbytes % 8 == 0 else flat


class ReplayBuffer:
    """Keeps the newest `max_steps` steps that fit in `max_bytes`, in a ring of sequences.

    A sequence is one environment's rollout. Frames are stored in a pool with a free list, so that
    an update takes space only for the final frames that it has. Sampling can be captured in a CUDA
    graph; `add` runs outside one.
    """

    def __init__(self, rollout_length: int, max_steps: int, max_bytes: int) -> None:
        self._rollout_length = rollout_length
        self._max_steps, self._max_bytes = max_steps, max_bytes
        self._entries: deque[_Entry] = deque()
        self._frames: dict[str, Tensor] = {}
        self._next_sequence = 0

    @property
    def final_slot_count(self) -> int:
        """The number of slots for final observations that any stored sequence needs."""
        return max((entry.final_slot_count for entry in self._entries), default=0)

    def add(self, trajectory: DeviceTrajectory, dones: np.ndarray) -> None:
        """Store `trajectory` without its lookahead. `dones` [W, B] is on the host."""
        lookahead, dones = len(dones) - self._rollout_length, dones[: self._rollout_length]
        names = ("frame_index", "final_index", "history_lengths", *STEP_FIELDS)
        fields = {name: getattr(trajectory, name)[: -lookahead or None] for name in names}
        fields |= {name: getattr(trajectory, name)[None] for name in ("recurrent_state", "env_ids")}
        if not self._frames:
            self._allocate_buffers(trajectory.frames, fields)
        device, frame_count = trajectory.rewards.device, fields["frame_index"].numel()
        done_indices = torch.from_numpy(np.flatnonzero(dones)).to(device)
        entry = self._reserve_entry(frame_count + len(done_indices), dones)
        pool_indices = torch.from_numpy(entry.frame_indices).to(device)
        final_index = fields["final_index"].flatten()
        source_indices = torch.cat([fields["frame_index"].flatten(), final_index[done_indices]])
        for key, pool in self._frames.items():
            frames = trajectory.frames[key].index_select(0, source_indices)
            _view_as_int64(pool).index_copy_(0, pool_indices, _view_as_int64(frames))
        fields["frame_index"] = pool_indices[:frame_count].view_as(fields["frame_index"])
        final_index = final_index.scatter(0, done_indices, pool_indices[frame_count:])
        fields["final_index"] = final_index.view(dones.shape)
        for name, value in fields.items():
            self._fields[name][:, entry.sequences] = value
        self._index_windows(entry.sequences)
        self._first_sequence.fill_(self._entries[0].sequences.start)
        self._sequence_count.fill_(len(self._entries) * dones.shape[1])

    def sample_sequences(self, count: int) -> DeviceTrajectory:
        """Sample `count` sequences uniformly, each with its initial recurrent state."""
        offsets = sample_indices(self._sequence_count, count)
        sequences = (self._first_sequence + offsets) % self._sequence_capacity
        return self._gather_steps(sequences, torch.zeros_like(sequences), self._rollout_length)

    def sample_windows(self, pair_count: int) -> tuple[DeviceTrajectory, Tensor]:
        """Sample `pair_count` three-step windows that end in a reward, and as many that do not.

        The returned mask, [2 × pair_count], is false for a class of which the buffer has no window.
        """
        counts = self._window_cumsum[:, -1]
        ranks = sample_indices(counts, pair_count)
        indices = torch.searchsorted(self._window_cumsum, ranks, right=True).flatten()
        valid_mask = indices < self._window_cumsum.shape[1]
        indices = indices * valid_mask
        start_times = indices // self._sequence_capacity
        sequences = indices % self._sequence_capacity
        windows = self._gather_steps(sequences, start_times, WINDOW_LENGTH)
        windows.final_index.masked_fill_(~valid_mask, -1)
        return windows, valid_mask

    def _gather_steps(
        self, sequences: Tensor, start_times: Tensor, length: int
    ) -> DeviceTrajectory:
        """Return `length` steps of each of `sequences` [N], from `start_times` [N].

        The result's `recurrent_state` is valid only where the start time is 0.
        """
        fields = {}
        for name, stored in self._fields.items():
            if name in ("recurrent_state", "env_ids"):
                fields[name] = stored[0, sequences]
            else:
                field_length = len(stored) - self._rollout_length + length
                offsets = torch.arange(field_length, device=start_times.device)
                fields[name] = stored[start_times + offsets[:, None], sequences]
        return DeviceTrajectory(self._frames, **fields)

    def _allocate_buffers(self, frames: dict[str, Tensor], fields: dict[str, Tensor]) -> None:
        rewards = fields["rewards"]
        self._frame_bytes = sum(pool[0].nbytes for pool in frames.values())
        # The window index takes two booleans and two int64 counts for each step.
        self._field_bytes = sum(value.nbytes for value in fields.values()) + 18 * rewards.numel()
        frame_count = fields["frame_index"].numel()
        entry_bytes = self._field_bytes + frame_count * self._frame_bytes
        entry_count = min(self._max_steps // rewards.numel(), self._max_bytes // entry_bytes)
        entry_count = max(1, entry_count)
        frame_capacity = min(
            entry_count * (frame_count + rewards.numel()),
            max(0, self._max_bytes - entry_count * self._field_bytes) // self._frame_bytes,
        )
        self._sequence_capacity = entry_count * rewards.shape[1]
        self._frames = {
            key: pool.new_empty((frame_capacity, *pool.shape[1:])) for key, pool in frames.items()
        }
        self._fields = {
            name: value.new_zeros((len(value), self._sequence_capacity, *value.shape[2:]))
            for name, value in fields.items()
        }
        # A stack, so that a CPU touches no more of the pool's pages than it needs.
        self._free_indices = np.arange(frame_capacity)[::-1].copy()
        self._free_count = frame_capacity
        shape = 2, max(0, self._rollout_length - WINDOW_LENGTH + 1), self._sequence_capacity
        self._window_mask = rewards.new_zeros(shape, dtype=torch.bool)
        self._window_cumsum = self._window_mask.flatten(1).cumsum(1)
        self._first_sequence, self._sequence_count = rewards.new_zeros(2, dtype=torch.int64)

    def _reserve_entry(self, frame_count: int, dones: np.ndarray) -> _Entry:
        """Evict old entries until `frame_count` frames fit, and append one for `dones` [T, B]."""
        megabytes = (self._field_bytes + frame_count * self._frame_bytes) / 2**20
        require(
            frame_count <= len(self._free_indices),
            f"The rollouts of one update need {megabytes:,.0f} MB of replay buffer. "
            "Increase tasks.replay_megabytes.",
        )
        num_envs = dones.shape[1]
        max_entries = self._sequence_capacity // num_envs
        while len(self._entries) == max_entries or self._free_count < frame_count:
            evicted = self._entries.popleft()
            start = self._free_count
            self._free_count += len(evicted.frame_indices)
            self._free_indices[start : self._free_count] = evicted.frame_indices[::-1]
            self._window_mask[..., evicted.sequences] = False
        stop, self._free_count = self._free_count, self._free_count - frame_count
        pool_indices = self._free_indices[self._free_count : stop][::-1].copy()
        sequences = slice(self._next_sequence, self._next_sequence + num_envs)
        self._next_sequence = sequences.stop % self._sequence_capacity
        self._entries.append(_Entry(sequences, pool_indices, count_final_slots(dones)))
        return self._entries[-1]

    def _index_windows(self, sequences: slice) -> None:
        """Mark the three-step windows of `sequences` in which no step but the last is done."""
        start_count = self._window_mask.shape[1]
        dones = self._fields["final_index"][:, sequences] >= 0
        inner_dones = [dones[step : step + start_count] for step in range(WINDOW_LENGTH - 1)]
        is_valid = ~torch.stack(inner_dones).any(0)
        is_rewarded = self._fields["rewards"][WINDOW_LENGTH - 1 :, sequences] != 0
        self._window_mask[..., sequences] = torch.stack([is_rewarded, ~is_rewarded]) & is_valid
        torch.cumsum(self._window_mask.flatten(1), 1, out=self._window_cumsum)
