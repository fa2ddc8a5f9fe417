"""Surprise pursuit: predict the next frame, and learn the Q-values of that prediction's error.

x̂ₜ₊₁ = decoder(hₜ, aₜ)    uₜ = mean((x̂ₜ₊₁ − xₜ₊₁)²)
yₜ = uₜ + γ uₜ₊₁ + … + γᴺ maxₐ Q(hₜ₊ₙ, a)    loss: (Q(hₜ, aₜ) − yₜ)²
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from curiosity.auxiliary.base import AuxiliaryLoss, LossInputs, NamedTensors
from curiosity.auxiliary.visualization import render_panels
from curiosity.config import TasksConfig
from curiosity.core.running_moments import MEAN, make_moments, update_moments
from curiosity.core.sampling import sample_permutation
from curiosity.core.workspace import Workspace
from curiosity.data.batch import Batch
from curiosity.data.returns import compute_n_step_returns, make_episodic_inputs
from curiosity.data.video_panels import PlotLine, VideoPanels
from curiosity.models.actor_critic import ActorCritic, UnrollOutput
from curiosity.models.decoders import ImageDecoder
from curiosity.models.distributions import encode_actions
from curiosity.models.feature_encoder import FeatureEncoder
from curiosity.models.layers import Head, build_mlp

EMA_DECAY = 0.99
"""Per update, of the mean surprise."""
RENDERED_SAMPLE_COUNT = 4
ERROR_PLOT_TITLE = "Surprise pursuit: squared error of the prediction"


def _compute_mean_squared_errors(predictions: Tensor, targets: Tensor) -> Tensor:
    """Map two [N, C, ...] tensors to [N]. A sum, unlike a mean, makes no float32 copy first."""
    differences = (predictions - targets).movedim(1, -1).flatten(1)
    return (differences * differences).sum(1).float() / differences.shape[1]


class SurprisePursuit(AuxiliaryLoss):
    """The prediction loss, and the Q-loss if the agent has a `surprise_q` head."""

    capturable = True
    surprise_ema: Tensor

    def __init__(self, config: TasksConfig, agent: ActorCritic) -> None:
        super().__init__(agent)
        self.loss_weights = {"prediction_loss": config.prediction, "surprise_loss": config.surprise}
        self.config, self._action_spec, spec = config, agent.spec.actions, agent.spec
        input_size = agent.hidden_size + spec.actions.width
        self.encoder = None
        """Encodes the targets, unless they are frames."""
        if config.predict == "features":
            # Frozen, since trained features could collapse to make every error 0.
            self.encoder = FeatureEncoder("small", spec).requires_grad_(False)
            self.decoder: nn.Module = build_mlp([input_size, 512]).append(
                Head(512, self.encoder.output_size)
            )
        else:
            assert spec.image
            side, _, channels = spec.image
            width = config.decoder_width
            self.decoder = ImageDecoder(input_size, channels, side, width, batch_norm=True)
        self.register_buffer("surprise_ema", make_moments())
        self._workspace = Workspace()
        self._rendered_samples = torch.empty(0)

    def calibrate(self, batches: Sequence[Batch]) -> None:
        # It scales a reward, so like the other reward statistics it restarts after `init_from`.
        self.surprise_ema.zero_()
        if self.encoder:
            self.encoder.calibrate(batches)

    def compute_targets(
        self, agent: ActorCritic, batch: Batch, outputs: UnrollOutput
    ) -> tuple[NamedTensors, NamedTensors]:
        surprise, copy_errors = self.compute_prediction_errors(batch, outputs.hidden)
        metrics = {"prediction_error": surprise.mean(), "copy_error": copy_errors.mean()}
        if not agent.surprise_q:
            return {}, metrics
        next_values = agent.surprise_q(outputs.next_hidden).amax(-1)
        return {"surprise": self._compute_q_targets(surprise, next_values, batch)}, metrics

    def compute_losses(self, inputs: LossInputs) -> NamedTensors:
        agent, batch, hidden = inputs.agent, inputs.minibatch, inputs.hidden
        indices = batch.next_observation_indices.flatten()
        permutation = sample_permutation(len(indices), indices.device)
        sample = permutation[: math.ceil(len(indices) * self.config.decoder_share)]
        predictions = self.decoder(self._make_decoder_inputs(batch, hidden).index_select(0, sample))
        targets = self._read_targets(batch, indices[sample])
        errors = _compute_mean_squared_errors(predictions, targets)
        losses = {"prediction_loss": (errors * ~batch.unseen.flatten()[sample]).mean()}
        if agent.surprise_q:
            q_values = agent.surprise_q(hidden).gather(-1, batch.actions).squeeze(-1)
            losses["surprise_loss"] = (q_values - inputs.targets["surprise"]).square().mean()
        return losses

    def render_image(self, agent: ActorCritic) -> np.ndarray | None:
        """Return a row of frame, prediction, target and error for each sample."""
        if self.encoder:
            return None
        panels = render_panels(agent.observation_normalizer, *self._rendered_samples)
        return np.concatenate(np.concatenate(panels, 2))

    def compute_video_panels(self, agent: ActorCritic, batch: Batch) -> VideoPanels:
        hidden = agent.unroll(batch)
        surprise, copy_errors = (
            errors.masked_fill(batch.unseen[: batch.rollout_length], torch.nan)
            for errors in self.compute_prediction_errors(batch, hidden)
        )
        baseline = PlotLine(copy_errors, is_baseline=True)
        lines = {"Prediction": PlotLine(surprise), "Copying the last frame": baseline}
        panels = VideoPanels(plots={ERROR_PLOT_TITLE: lines})
        if not self.encoder:
            frames = map(torch.cat, zip(*self._predict_chunks(batch, hidden), strict=True))
            _, predictions, _, errors = render_panels(agent.observation_normalizer, *frames)
            panels.images["Predicted frame"] = predictions
            # The color scale saturates at half of the pixels' range.
            panels.heatmaps["Its error"] = errors.mean(-1) / 127.5
        if agent.surprise_q:
            panels.action_values["Surprise Q-values"] = agent.surprise_q(hidden)
        return panels

    def compute_prediction_errors(self, batch: Batch, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """Return u, and the error of predicting no change: [T, B] each, 0 without a next frame.

        `hidden` is [T, B, hidden_size].
        """
        chunk_errors = []
        for frames, predictions, targets in self._predict_chunks(batch, hidden):
            pair = [_compute_mean_squared_errors(x, targets) for x in (predictions, frames)]
            chunk_errors.append(torch.stack(pair))
        samples = [x[-RENDERED_SAMPLE_COUNT:].float() for x in (frames, predictions, targets)]
        self._rendered_samples = self._workspace.store("samples", torch.stack(samples))
        errors = torch.cat(chunk_errors, 1).unflatten(1, (-1, batch.num_envs))
        errors = errors * ~batch.unseen[: batch.rollout_length]
        return errors[0], errors[1]

    def _compute_q_targets(self, surprise: Tensor, next_values: Tensor, batch: Batch) -> Tensor:
        """Return y, scaled so that the mean surprise at every step has the return 1.

        `surprise`, `next_values` and the result are [T, B].
        """
        discount, steps = self.config.surprise_discount, slice(batch.rollout_length)
        update_moments(self.surprise_ema, surprise.mean()[None], EMA_DECAY)
        mean_surprise = self.surprise_ema[MEAN].clamp(min=1e-12).float()
        rewards = (1 - discount) * surprise / mean_surprise
        dones, terminated = batch.ended[steps], batch.terminated[steps]
        inputs = make_episodic_inputs(rewards, next_values, dones, terminated, discount)
        return compute_n_step_returns(inputs, self.config.surprise_steps)

    def _predict_chunks(
        self, batch: Batch, hidden: Tensor
    ) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Yield the current, predicted and next frames or features of the T × B steps."""
        steps, chunk_size = slice(batch.rollout_length), batch.device_context.chunk_size // 4
        for inputs, indices, next_indices in zip(
            self._make_decoder_inputs(batch, hidden).split(chunk_size),
            batch.observation_indices[steps].flatten().split(chunk_size),
            batch.next_observation_indices[steps].flatten().split(chunk_size),
            strict=True,
        ):
            current, targets = (self._read_targets(batch, i) for i in (indices, next_indices))
            # With batch statistics, one environment's frames would change another's surprise.
            predictions = self.decoder.eval()(inputs)
            self.decoder.train()
            yield current, predictions, targets

    def _make_decoder_inputs(self, batch: Batch, hidden: Tensor) -> Tensor:
        actions = encode_actions(batch.actions[: batch.rollout_length], self._action_spec)
        return torch.cat([hidden, actions], -1).flatten(0, 1)

    def _read_targets(self, batch: Batch, indices: Tensor) -> Tensor:
        if self.encoder:
            return self.encoder(batch.frame_stacks.read(indices))
        return batch.frame_stacks.read(indices, stacked=False)["image"]
