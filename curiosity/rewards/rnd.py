"""Random network distillation (Burda et al. 2018)."""

from dataclasses import replace
from typing import Self

from torch import Tensor, nn

from curiosity.config import CuriosityConfig
from curiosity.core.sampling import sample_permutation
from curiosity.data.batch import Batch
from curiosity.data.frame_stack import Observations
from curiosity.data.specs import EnvSpec
from curiosity.models.actor_critic import ActorCritic
from curiosity.models.encoder_factory import make_encoder
from curiosity.models.layers import Head, build_mlp
from curiosity.rewards.base import IntrinsicReward

OBSERVATION_CLIP = 5.0
TRAINED_FRACTION = 0.25


def _encode_frames(network: nn.Module, batch: Batch, indices: Tensor) -> Tensor:
    """Return `network` at the newest frame of each observation, [*indices.shape, size]."""

    def encode(frames: Observations) -> Tensor:
        clipped = {key: f.clamp(-OBSERVATION_CLIP, OBSERVATION_CLIP) for key, f in frames.items()}
        return network(clipped).float()

    return batch.frame_stacks.map(encode, indices, stacked=False)


class RNDReward(IntrinsicReward):
    """The error of a trained predictor of a frozen random target network, at the next frame."""

    capturable = True

    def __init__(self, config: CuriosityConfig, spec: EnvSpec) -> None:
        super().__init__(spec)
        self.eta = config.eta
        frame_spec = replace(spec, stack=1)
        self.target = make_encoder(
            config.encoder, frame_spec, config.encoder_kwargs, final_activation=False
        )
        self.target.requires_grad_(False)
        feature_size = self.target.output_size
        self.predictor = nn.Sequential(
            make_encoder(config.encoder, frame_spec, config.encoder_kwargs, final_activation=False),
            # Not in place: the icm encoder ends in an ELU, whose backward pass reads its output.
            nn.ReLU(),
            build_mlp([feature_size, config.width]),
            Head(config.width, feature_size),
        )

    @classmethod
    def build_from_config(cls, config: CuriosityConfig, agent: ActorCritic) -> Self:
        return cls(config, agent.spec)

    def precompute_batch_features(self, batch: Batch) -> Tensor:
        return _encode_frames(self.target, batch, batch.frame_stacks.observation_indices)

    def reward(self, batch: Batch) -> Tensor:
        errors = self._compute_errors(batch, batch.next_observation_indices) * ~batch.unseen
        self.metrics["error_1"] = errors.mean()
        return self.eta / 2 * self.target.output_size * errors

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        indices = batch.next_observation_indices.flatten()
        permutation = sample_permutation(len(indices), indices.device)
        sample = permutation[: max(1, round(len(indices) * TRAINED_FRACTION))]
        return {"distillation_loss": self._compute_errors(batch, indices[sample]).mean()}

    def _compute_errors(self, batch: Batch, indices: Tensor) -> Tensor:
        """Return the mean squared error at each of the observation `indices`, in their shape."""
        predictions = _encode_frames(self.predictor, batch, indices)
        return (predictions - batch.get_features(indices)).square().mean(-1)
