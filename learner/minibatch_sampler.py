"""The minibatches of one update, as indices on the learner's device."""

from collections.abc import Iterator

import torch
from torch import Tensor

from curiosity.core.sampling import sample_permutation
from curiosity.data.batch import Batch
from learner.config import LearnerConfig
from learner.targets import Targets


def sample_minibatches(
    config: LearnerConfig,
    rollout_length: int,
    num_envs: int,
    device: torch.device,
    *,
    is_recurrent: bool,
) -> Iterator[tuple[Tensor, Tensor | None]]:
    """Yield each optimizer step's indices [M] for the policy, and those for the intrinsic reward.

    The policy's are environment indices if `is_recurrent`, and otherwise step indices, t × B + b.
    The reward's are environment indices, or None after `config.curiosity_passes` epochs. Each epoch
    covers every step once, so sizes differ by one if the minibatch count does not divide the batch.
    """
    minibatch_count = min(config.minibatches, num_envs)
    for epoch in range(config.passes):
        env_indices = sample_permutation(num_envs, device).tensor_split(minibatch_count)
        indices = env_indices
        if not is_recurrent:
            step_indices = sample_permutation(rollout_length * num_envs, device)
            indices = step_indices.tensor_split(minibatch_count)
        is_reward_epoch = epoch < (config.curiosity_passes or config.passes)
        reward_indices = env_indices if is_reward_epoch else [None] * minibatch_count
        yield from zip(indices, reward_indices, strict=True)


def select_minibatch(
    batch: Batch, targets: Targets, indices: Tensor, *, is_recurrent: bool
) -> tuple[Batch, Targets]:
    """Select the policy's `indices` [M] of `sample_minibatches`, as [T, M] or [1, M] steps."""
    if is_recurrent:
        selected = {name: value.index_select(1, indices) for name, value in targets.items()}
        return batch.select_envs(indices), selected
    selected = {
        name: value.flatten(0, 1).index_select(0, indices)[None] for name, value in targets.items()
    }
    return batch.select_steps(indices), selected
