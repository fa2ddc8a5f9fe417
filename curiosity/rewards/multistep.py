"""The intrinsic reward of forward models that predict several steps ahead."""

import math
from collections.abc import Sequence
from typing import Self, cast

import torch
from torch import Tensor, nn

from curiosity.config import CuriosityConfig, EnsembleMember
from curiosity.data.batch import Batch
from curiosity.data.video_panels import PlotLine, VideoPanels
from curiosity.models.actor_critic import ActorCritic
from curiosity.models.distributions import encode_actions
from curiosity.models.feature_encoder import FeatureEncoder
from curiosity.models.forward_models import MLPForwardModel, UNetForwardModel
from curiosity.rewards.base import IntrinsicReward
from curiosity.rewards.feature_spaces import FEATURE_SPACES
from curiosity.rewards.horizon import (
    compute_squared_errors,
    compute_valid_mask,
    compute_weighted_errors,
)

ERROR_PLOT_TITLE = "Surprise: squared error of predicted features"


class Predictor(nn.Module):
    """One forward model of the ensemble, with the weight of each prediction step."""

    step_weights: Tensor

    def __init__(self, model: nn.Module, member: EnsembleMember) -> None:
        super().__init__()
        self.model, self.reward_weight, self.horizon = model, member.share, len(member.weights)
        self.register_buffer("step_weights", torch.tensor(member.weights), persistent=False)


class MultiStepReward(IntrinsicReward):
    capturable = True

    def __init__(self, config: CuriosityConfig, agent: ActorCritic) -> None:
        spec = agent.spec
        super().__init__(spec)
        self.config = config
        self._sample_imagined_actions = agent.sample_imagined_actions
        self.space = None
        """The feature space, or None to predict pixels."""
        if config.features == "pixels":
            self.feature_size = math.prod(spec.image or ())
        else:
            if agent.reads_features:
                encoder = cast(FeatureEncoder, agent.encoder)
            else:
                encoder = FeatureEncoder(config.encoder, spec, config.encoder_kwargs)
            self.space = FEATURE_SPACES[config.features](encoder, spec, config)
            self.feature_size = encoder.output_size
        self.predictors = [Predictor(self._build_forward_model(), m) for m in config.members]
        self.ensemble = nn.ModuleList(self.predictors)

    @classmethod
    def build_from_config(cls, config: CuriosityConfig, agent: ActorCritic) -> Self:
        return cls(config, agent)

    def _build_forward_model(self) -> nn.Module:
        width, blocks = self.config.width, self.config.blocks
        if not self.space:
            return UNetForwardModel(self.spec, width, blocks)
        return MLPForwardModel(self.feature_size, self.spec.actions.width, width, blocks)

    def calibrate(self, batches: Sequence[Batch]) -> None:
        if self.space:
            self.space.calibrate(batches)

    def precompute_batch_features(self, batch: Batch) -> Tensor | None:
        if not self.space:
            return None
        return batch.frame_stacks.map(self.space.encoder, batch.frame_stacks.observation_indices)

    def reward(self, batch: Batch) -> Tensor:
        config = self.config
        total = batch.rewards.new_zeros(batch.rollout_length, batch.num_envs)
        for index, (errors, valid_mask) in enumerate(self.compute_prediction_errors(batch)):
            predictor = self.predictors[index]
            distances = errors.sqrt() if config.distance == "norm" else errors
            weighted_errors = compute_weighted_errors(distances, valid_mask, predictor.step_weights)
            total += predictor.reward_weight * weighted_errors
            valid_counts = valid_mask.sum((1, 2)).clamp(min=1)
            means = (errors * valid_mask).sum((1, 2)) / valid_counts / self.feature_size
            prefix = f"model_{index + 1}_" if config.ensemble else ""
            self.metrics |= {f"{prefix}error_{step}": mean for step, mean in enumerate(means, 1)}
        return config.eta / 2 * total

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        losses, trained_features = self.space.compute_losses(batch) if self.space else ({}, None)
        beta = self.config.beta
        features, targets = self._read_cached_features(batch)
        if beta and trained_features:
            # A gradient through the targets too would collapse the features.
            features, targets = trained_features[0], trained_features[1].detach()
        valid_mask = self._compute_valid_mask(batch)
        all_errors = self._compute_errors(batch, features, targets)
        forward_loss = torch.stack(
            [
                (p.step_weights[:, None, None] * valid_mask[: p.horizon] * errors).sum(0).mean()
                for p, errors in zip(self.predictors, all_errors, strict=True)
            ]
        ).sum()
        if beta:  # Pathak et al. 2017, equation 7.
            inverse_loss = (1 - beta) * losses["inverse_loss"]
            return {"inverse_loss": inverse_loss, "forward_loss": beta * forward_loss / 2}
        return losses | {"forward_loss": forward_loss / self.feature_size}

    def compute_video_panels(self, batch: Batch) -> VideoPanels:
        lines = {}
        for index, (errors, valid_mask) in enumerate(self.compute_prediction_errors(batch)):
            prefix = f"Model {index + 1}, " if self.config.ensemble else ""
            mean_errors = (errors / self.feature_size).where(valid_mask, torch.nan)
            for delay, values in enumerate(mean_errors):
                label = f"{prefix}{delay + 1} step{'s' * (delay > 0)} ahead"
                lines[label] = PlotLine(values, delay)
        return VideoPanels(plots={ERROR_PLOT_TITLE: lines})

    def compute_prediction_errors(self, batch: Batch) -> list[tuple[Tensor, Tensor]]:
        """Return each predictor's squared errors and valid mask, both [its horizon, T, B]."""
        valid_mask = self._compute_valid_mask(batch)
        is_imagined = self.config.actions == "imagined"
        chunks = [
            self._compute_errors(chunk, *self._read_cached_features(chunk), is_imagined=is_imagined)
            for chunk in batch.split_envs()
        ]
        return [
            (torch.cat([errors[index] for errors in chunks], 2), valid_mask[: predictor.horizon])
            for index, predictor in enumerate(self.predictors)
        ]

    def _compute_valid_mask(self, batch: Batch) -> Tensor:
        horizon = self.config.horizon
        return compute_valid_mask(batch.ended, batch.unseen, batch.rollout_length, horizon)

    def _read_cached_features(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return φ before each rewarded step, [T, B, ...], and after each step, [W, B, ...]."""
        indices = batch.observation_indices[: batch.rollout_length]
        next_indices = batch.next_observation_indices
        if self.space:
            return batch.get_features(indices), batch.get_features(next_indices)
        stacks = batch.frame_stacks.read(indices)["image"]
        frames = batch.frame_stacks.read(next_indices, stacked=False)["image"]
        return stacks.unflatten(0, indices.shape), frames.unflatten(0, next_indices.shape)

    def _compute_errors(
        self, batch: Batch, features: Tensor, targets: Tensor, *, is_imagined: bool = False
    ) -> list[Tensor]:
        """Return each predictor's `compute_squared_errors`, which documents the shapes."""
        actions = encode_actions(batch.actions, self.spec.actions)
        sample_actions = self._sample_encoded_actions if is_imagined else None
        features = features.to(batch.device_context.dtype)
        return [
            compute_squared_errors(p.model, features, targets, actions, p.horizon, sample_actions)
            for p in self.predictors
        ]

    def _sample_encoded_actions(self, features: Tensor) -> Tensor:
        return encode_actions(self._sample_imagined_actions(features), self.spec.actions)
