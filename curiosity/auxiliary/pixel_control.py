"""Pixel control: Q-learning to change each cell of the image (Jaderberg et al. 2017)."""

import math

import torch
from torch import Tensor, nn

from curiosity.auxiliary.base import AuxiliaryLoss, LossInputs, NamedTensors
from curiosity.config import TasksConfig
from curiosity.data.batch import Batch
from curiosity.data.returns import compute_n_step_returns, make_episodic_inputs
from curiosity.models.actor_critic import ActorCritic, UnrollOutput
from curiosity.models.layers import RELU

CELL_SIZE = 4
DISCOUNT = 0.9


def compute_cell_changes(images: Tensor, next_images: Tensor, grid_size: int) -> Tensor:
    """Return the mean absolute change in each central cell, [N, grid_size, grid_size].

    `images` and `next_images` are [N, C, H, W].
    """
    margin = (images.shape[-1] - CELL_SIZE * grid_size) // 2
    crop = slice(margin, margin + CELL_SIZE * grid_size)
    changes = (next_images - images).abs_().permute(0, 2, 3, 1)[:, crop, crop]
    row_sums = changes.flatten(2).unflatten(1, (grid_size, CELL_SIZE)).sum(2, dtype=torch.float32)
    return row_sums.unflatten(2, (grid_size, -1)).mean(3) / CELL_SIZE


class PixelControl(AuxiliaryLoss):
    capturable = True
    uses_replay = True

    def __init__(self, config: TasksConfig, agent: ActorCritic) -> None:
        super().__init__(agent)
        assert agent.spec.image
        self.loss_weights = {"pixel_control_loss": config.pixel_control}
        self.grid_size = agent.spec.image[0] // CELL_SIZE - 1
        self._map_size = math.ceil(self.grid_size / 2) - 1
        self.linear = nn.Sequential(nn.Linear(agent.hidden_size, self._map_size**2 * 32), RELU())
        # The channels of the dueling head are the value, and then each action's advantage.
        self.dueling = nn.ConvTranspose2d(32, 1 + agent.spec.actions.width, 4, 2)
        self.to(memory_format=torch.channels_last)

    def forward(self, hidden: Tensor) -> Tensor:
        """Map `hidden` [T, B, hidden_size] to Q-values [T, B, actions, grid_size, grid_size]."""
        maps = self.linear(hidden).view(-1, self._map_size, self._map_size, 32).permute(0, 3, 1, 2)
        maps = self.dueling(maps)[..., : self.grid_size, : self.grid_size].float().contiguous()
        value, advantages = maps[:, :1], maps[:, 1:]
        q_values = value + advantages - advantages.mean(1, keepdim=True)
        return q_values.unflatten(0, hidden.shape[:2])

    @torch.no_grad()
    def compute_q_targets(self, agent: ActorCritic, batch: Batch, outputs: UnrollOutput) -> Tensor:
        """Return n-step returns [T, B, grid_size, grid_size], for pixel values from 0 to 1."""
        images, next_images = (
            batch.frame_stacks.read(indices, stacked=False)["image"]
            for indices in (batch.observation_indices[:-1], batch.next_observation_indices)
        )
        changes = compute_cell_changes(images, next_images, self.grid_size)
        image_range = agent.observation_normalizer.image_range
        rewards = changes.unflatten(0, (-1, batch.num_envs)) / image_range
        dones, terminated = batch.ended[..., None, None], batch.terminated[..., None, None]
        next_values = self(outputs.next_hidden).amax(2)
        inputs = make_episodic_inputs(rewards, next_values, dones, terminated, DISCOUNT)
        return compute_n_step_returns(inputs)

    def compute_losses(self, inputs: LossInputs) -> NamedTensors:
        batch, outputs = inputs.replayed_rollouts
        q_values = self(outputs.hidden).take_along_dim(batch.actions[..., None, None], 2).squeeze(2)
        td_errors = q_values - self.compute_q_targets(inputs.agent, batch, outputs)
        return {"pixel_control_loss": td_errors.square().sum((2, 3)).mean()}
