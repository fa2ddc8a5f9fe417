"""The policy and value network, which actors run and the learner trains."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from curiosity.config import AgentConfig, CuriosityConfig
from curiosity.data.batch import Batch
from curiosity.data.frame_stack import Observations
from curiosity.data.specs import EnvSpec
from curiosity.models.distributions import DiagGaussian, MultiCategorical, encode_actions
from curiosity.models.encoder_factory import make_encoder
from curiosity.models.encoders import Encoder
from curiosity.models.feature_encoder import FeatureEncoder
from curiosity.models.layers import Head, build_mlp
from curiosity.models.normalizer import ObservationNormalizer
from curiosity.models.recurrent import LSTMCore

EXTRINSIC, INTRINSIC = 0, 1
"""The index of each return's estimate in the value head's output."""


@dataclass(frozen=True)
class UnrollOutput:
    """The inputs of the policy and value heads before and after each step, [T, B, hidden_size]."""

    hidden: Tensor
    """At the observation that the step acted on."""
    next_hidden: Tensor
    """At the next observation, which at an episode's end is the final observation."""
    next_hidden_after_reset: Tensor
    """As `next_hidden`, but at an episode's end it is at the reset observation."""


class ActorCritic(nn.Module):
    """An encoder, an MLP trunk and an optional LSTM core, shared by the output heads."""

    def __init__(
        self,
        spec: EnvSpec,
        config: AgentConfig,
        curiosity: CuriosityConfig,
        *,
        has_surprise_head: bool = False,
    ) -> None:
        super().__init__()
        self.spec, self.config = spec, config
        self.observation_normalizer = ObservationNormalizer(spec)
        self.reads_features = config.encoder == "features"
        self.encoder: Encoder | FeatureEncoder = (
            FeatureEncoder(curiosity.encoder, spec, curiosity.encoder_kwargs)
            if self.reads_features
            else make_encoder(
                config.encoder, spec, config.encoder_kwargs, layer_norm=config.layer_norm
            )
        )
        layer_sizes = [self.encoder.output_size, *config.hidden]
        self.trunk = build_mlp(layer_sizes)
        self.prev_action_reward_size = config.sees_action * spec.actions.width + config.sees_reward
        self.hidden_size = layer_sizes[-1] + self.prev_action_reward_size
        self.core = LSTMCore(self.hidden_size, config.lstm) if config.lstm else None
        self.hidden_size = config.lstm or self.hidden_size
        self.recurrent_state_size = 2 * config.lstm
        self.policy = Head(self.hidden_size, spec.actions.width, gain=config.policy_gain)
        distribution_class = DiagGaussian if spec.actions.controls else MultiCategorical
        self.distribution = distribution_class(spec.actions)
        self.value = Head(self.hidden_size, 2)
        self.surprise_q = (
            Head(self.hidden_size, spec.actions.width, gain=0.01) if has_surprise_head else None
        )

    def encode_prev_action_reward(self, actions: Tensor, rewards: Tensor) -> Tensor:
        """Encode `actions` [B, A] and `rewards` [B] as [B, prev_action_reward_size]."""
        inputs = [encode_actions(actions, self.spec.actions)] if self.config.sees_action else []
        if self.config.sees_reward:
            inputs.append(rewards[:, None].asinh())
        return torch.cat(inputs, 1)

    def step(self, observations: Observations, recurrent_state: Tensor) -> tuple[Tensor, Tensor]:
        """Return the hidden output [B, hidden_size] and the next recurrent state.

        Args:
            observations: [B, ...] each.
            recurrent_state: [B, recurrent_state_size].
        """
        inputs = self._embed(self.encoder(observations), observations)
        if not self.core:
            return inputs, recurrent_state
        outputs, recurrent_state = self.core(inputs[None], recurrent_state)
        return outputs[0], recurrent_state

    def unroll(self, batch: Batch) -> Tensor:
        """Return the hidden output at the batch's first T observations, [T, B, hidden_size]."""
        inputs = self._embed_indices(batch, batch.observation_indices[: batch.rollout_length])
        if not self.core:
            return inputs
        is_first = batch.is_first[: batch.rollout_length]
        segmented = batch.device_context.use_cpu_kernels
        return self.core.unroll(inputs, batch.recurrent_state, is_first, segmented=segmented)[0]

    def unroll_with_bootstrap(self, batch: Batch) -> UnrollOutput:
        """Unroll as `unroll` does, and add the hidden outputs that returns bootstrap from."""
        hidden = self._embed_indices(batch, batch.observation_indices[: batch.rollout_length + 1])
        final_hidden = self._embed_indices(batch, batch.final_observation_indices)
        if self.core:
            is_first = torch.cat([batch.is_first[:1], batch.ended[: batch.rollout_length]])
            unroll = partial(self.core.unroll, segmented=batch.device_context.use_cpu_kernels)
            hidden, states = unroll(hidden, batch.recurrent_state, is_first)
            # An episode that ends in the lookahead has a slot too, which is never selected.
            final_times = batch.find_final_times().clamp(max=batch.rollout_length)
            final_states = states.take_along_dim(final_times[..., None], 0).flatten(0, 1)
            no_resets = is_first.new_zeros(1, len(final_states))
            outputs = unroll(final_hidden.flatten(0, 1)[None], final_states, no_resets)[0]
            final_hidden = outputs.view(*final_times.shape, -1)
        return UnrollOutput(hidden[:-1], batch.select_next(hidden, final_hidden), hidden[1:])

    def sample_imagined_actions(self, features: Tensor) -> Tensor:
        """Sample the policy's actions [..., A] at predicted `features` [..., feature_size]."""
        return self.distribution.sample(self.policy(self.trunk(features)))

    def _embed_indices(self, batch: Batch, indices: Tensor) -> Tensor:
        """Return the core's inputs [N, B, D] at the observation `indices` [N, B]."""
        if not self.reads_features:
            return batch.frame_stacks.map(
                lambda observations: self._embed(self.encoder(observations), observations), indices
            )
        # The stored features have no gradient: the policy never trains the feature space.
        keys = ["prev_action_reward"] if self.prev_action_reward_size else []
        observations = {key: batch.frame_stacks.read_key(key, indices) for key in keys}
        features = batch.get_features(indices.flatten())
        return self._embed(features, observations).unflatten(0, indices.shape)

    def _embed(self, encoded: Tensor, observations: Observations) -> Tensor:
        """Return the core's inputs [N, D] for `encoded` [N, F] and its `observations` [N, ...]."""
        hidden = self.trunk(encoded)
        if not self.prev_action_reward_size:
            return hidden
        return torch.cat([hidden, observations["prev_action_reward"]], 1)
