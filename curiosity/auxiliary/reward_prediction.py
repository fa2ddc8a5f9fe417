"""Reward prediction: the sign of the next reward, from three frames (Jaderberg et al. 2017)."""

import math
from typing import cast

from torch import nn

from curiosity.auxiliary.base import AuxiliaryLoss, LossInputs, NamedTensors
from curiosity.config import TasksConfig
from curiosity.core.errors import require
from curiosity.models.actor_critic import ActorCritic
from curiosity.models.encoders import Encoder
from curiosity.models.layers import Head

WINDOW_LENGTH = 3
# UNREAL predicts one reward for each rollout of 20 steps.
STEPS_PER_WINDOW = 20


class RewardPrediction(AuxiliaryLoss):
    capturable = True
    uses_replay = True

    def __init__(self, config: TasksConfig, agent: ActorCritic) -> None:
        super().__init__(agent)
        self.loss_weights = {"reward_prediction_loss": config.reward_prediction}
        input_size = WINDOW_LENGTH * cast(Encoder, agent.encoder).image_feature_size
        require(
            input_size,
            f"tasks.reward_prediction needs image_feature_size and encode_images, which "
            f"agent.encoder={agent.config.encoder} does not define.",
        )
        self.classifier = Head(input_size, 3, gain=0.01)

    def compute_losses(self, inputs: LossInputs) -> NamedTensors:
        """Return the mean cross-entropy over the valid windows, or 0 if there are none."""
        step_count = inputs.minibatch.next_observation_indices.numel()
        pair_count = math.ceil(step_count / STEPS_PER_WINDOW / 2)
        windows, valid_mask = inputs.sample_reward_windows(pair_count)
        images = windows.frame_stacks.read(windows.observation_indices[:WINDOW_LENGTH].T)["image"]
        features = cast(Encoder, inputs.agent.encoder).encode_images(images)
        logits = self.classifier(features.reshape(windows.num_envs, -1))
        labels = windows.rewards[-1].sign().long() + 1
        losses = nn.functional.cross_entropy(logits, labels, reduction="none") * valid_mask
        return {"reward_prediction_loss": losses.sum() / valid_mask.sum().clamp(min=1)}
