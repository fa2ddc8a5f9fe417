"""Action distributions. Their inputs are [..., spec.width], and actions are [..., spec.size].

`torch.distributions` cannot sample from a given generator, and its `log_prob` takes 2 to 4 times
as long at an actor's batch size.
"""

import math

import torch
from torch import Tensor, nn

from curiosity.data.specs import ActionSpec


def encode_actions(actions: Tensor, spec: ActionSpec) -> Tensor:
    """Return `actions` as a network input, [..., spec.width]: one-hot, or clipped to [-1, 1]."""
    if spec.controls:
        return actions.clamp(-1, 1)
    one_hots = [
        actions[..., index, None] == torch.arange(count, device=actions.device)
        for index, count in enumerate(spec.choices)
    ]
    return torch.cat(one_hots, -1).float()


class MultiCategorical(nn.Module):
    """Independent categorical distributions, from logits."""

    def __init__(self, spec: ActionSpec) -> None:
        super().__init__()
        self.category_counts = list(spec.choices)

    def _compute_log_probs(self, logits: Tensor) -> list[Tensor]:
        return [chunk.log_softmax(-1) for chunk in logits.split(self.category_counts, -1)]

    def sample(self, logits: Tensor, generator: torch.Generator | None = None) -> Tensor:
        # The Gumbel-max trick, since `multinomial` makes the host wait for a GPU.
        perturbed = logits - torch.empty_like(logits).exponential_(generator=generator).log()
        return self.compute_mode(perturbed)

    def compute_mode(self, logits: Tensor) -> Tensor:
        return torch.stack(
            [chunk.argmax(-1) for chunk in logits.split(self.category_counts, -1)], -1
        )

    def log_prob(self, logits: Tensor, actions: Tensor) -> Tensor:
        pairs = zip(self._compute_log_probs(logits), actions.split(1, -1), strict=True)
        return torch.cat([chunk.gather(-1, action) for chunk, action in pairs], -1).sum(-1)

    def entropy(self, logits: Tensor) -> Tensor:
        log_probs = torch.cat(self._compute_log_probs(logits), -1)
        return -(log_probs.exp() * log_probs).sum(-1)


class DiagGaussian(nn.Module):
    """Independent Gaussians, from means. The standard deviations are learned constants."""

    def __init__(self, spec: ActionSpec) -> None:
        super().__init__()
        self.log_std = nn.Parameter(torch.full((spec.controls,), -0.5))

    def sample(self, means: Tensor, generator: torch.Generator | None = None) -> Tensor:
        return means + torch.empty_like(means).normal_(generator=generator) * self.log_std.exp()

    def compute_mode(self, means: Tensor) -> Tensor:
        return means

    def log_prob(self, means: Tensor, actions: Tensor) -> Tensor:
        z_scores = (actions - means) / self.log_std.exp()
        return -(z_scores.square() / 2 + self.log_std + math.log(math.tau) / 2).sum(-1)

    def entropy(self, means: Tensor) -> Tensor:
        return (self.log_std + math.log(math.tau * math.e) / 2).sum().expand(means.shape[:-1])
