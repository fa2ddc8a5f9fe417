"""The feature spaces φ in which forward models predict (Burda et al. 2019, section 2.1)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from curiosity.config import CuriosityConfig
from curiosity.data.batch import Batch
from curiosity.data.specs import EnvSpec
from curiosity.models.decoders import ImageDecoder
from curiosity.models.distributions import MultiCategorical, encode_actions
from curiosity.models.feature_encoder import FeatureEncoder
from curiosity.models.layers import Head, build_mlp

type LossesAndFeatures = tuple[dict[str, Tensor], tuple[Tensor, Tensor] | None]
"""The losses, and φ before and after each step, [W, B, F] each, if they have gradients."""


class FeatureSpace(nn.Module):
    def __init__(self, encoder: FeatureEncoder, spec: EnvSpec, config: CuriosityConfig) -> None:
        super().__init__()
        self.encoder, self.spec = encoder, spec

    def calibrate(self, batches: Sequence[Batch]) -> None:
        """Learned features need no calibration."""

    def compute_losses(self, batch: Batch) -> LossesAndFeatures:
        """Return the losses that train the encoder."""
        return {}, None


class RandomFeatures(FeatureSpace):
    """A frozen, randomly initialized encoder."""

    def __init__(self, encoder: FeatureEncoder, spec: EnvSpec, config: CuriosityConfig) -> None:
        super().__init__(encoder.requires_grad_(False), spec, config)

    def calibrate(self, batches: Sequence[Batch]) -> None:
        self.encoder.calibrate(batches)


class InverseDynamicsFeatures(FeatureSpace):
    """Features that predict the action between two consecutive observations."""

    def __init__(self, encoder: FeatureEncoder, spec: EnvSpec, config: CuriosityConfig) -> None:
        super().__init__(encoder, spec, config)
        self.inverse = build_mlp([2 * encoder.output_size, config.width])
        self.inverse.append(Head(config.width, spec.actions.width, gain=0.1))

    def compute_losses(self, batch: Batch) -> LossesAndFeatures:
        features = batch.encode_transitions(self.encoder)
        prediction, action_spec = self.inverse(torch.cat(features, -1)), self.spec.actions
        if action_spec.controls:
            errors = (prediction - encode_actions(batch.actions, action_spec)).square().sum(-1) / 2
        else:
            errors = -MultiCategorical(action_spec).log_prob(prediction, batch.actions)
        return {"inverse_loss": (errors * ~batch.unseen).mean()}, features


class VAEFeatures(FeatureSpace):
    """The posterior mean of a variational autoencoder. The loss is −ELBO per observed value."""

    def __init__(self, encoder: FeatureEncoder, spec: EnvSpec, config: CuriosityConfig) -> None:
        super().__init__(encoder, spec, config)
        latent_size = encoder.output_size
        self.log_std = Head(latent_size, latent_size, gain=0.01)
        self.decoders = nn.ModuleDict()
        if spec.image:
            channels = spec.image[2] * spec.stack
            self.decoders["image"] = ImageDecoder(
                latent_size, channels, spec.image[0], width=32, batch_norm=False
            )
        if spec.vector:
            hidden_layers = build_mlp([latent_size, config.width])
            self.decoders["vector"] = hidden_layers.append(Head(config.width, spec.vector))

    def compute_losses(self, batch: Batch) -> LossesAndFeatures:
        observations = batch.frame_stacks.read(batch.observation_indices[:-1])
        mean = self.encoder(observations)
        log_std = self.log_std(mean).clamp(-10, 2)
        latent = mean + torch.randn_like(mean) * log_std.exp()
        total = ((mean.square() + (2 * log_std).exp() - 1) / 2 - log_std).sum()
        for key, decoder in self.decoders.items():
            total = total + (decoder(latent) - observations[key]).float().square().sum() / 2
        return {"vae_loss": total / sum(observations[key].numel() for key in self.decoders)}, None


FEATURE_SPACES = {"random": RandomFeatures, "inverse": InverseDynamicsFeatures, "vae": VAEFeatures}
