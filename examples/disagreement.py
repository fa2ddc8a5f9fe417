r"""A user-defined intrinsic reward: the variance of an ensemble of forward models.

cd examples
foray train --env CartPole-v1 --curiosity.reward disagreement:Disagreement \
    --curiosity.kwargs '{models: 4}' --steps 1e5
"""

import torch
from torch import Tensor, nn

import foray


class Disagreement(foray.IntrinsicReward):
    """For vector observations and Discrete actions, after Pathak, Gandhi and Gupta (2019)."""

    def __init__(self, spec, models: int = 5) -> None:
        super().__init__(spec)
        if not spec.vector or len(spec.actions.choices) != 1:
            raise ValueError("it needs vector observations and Discrete actions")
        input_size = spec.vector + spec.actions.width
        self.models = nn.ModuleList(
            nn.Sequential(nn.Linear(input_size, 64), nn.Tanh(), nn.Linear(64, spec.vector))
            for _ in range(models)
        )

    def predict_next_observations(self, batch: foray.Batch) -> Tensor:
        """Return each model's prediction, [models, T, B, D]."""
        actions = nn.functional.one_hot(batch.actions[..., 0], self.spec.actions.width)
        inputs = torch.cat([batch.observations["vector"], actions], -1)
        return torch.stack([model(inputs) for model in self.models]).float()

    def reward(self, batch: foray.Batch) -> Tensor:
        return self.predict_next_observations(batch).var(0).mean(-1)

    def losses(self, batch: foray.Batch) -> dict[str, Tensor]:
        errors = self.predict_next_observations(batch) - batch.next_observations["vector"]
        return {"disagreement_loss": errors.square().mean()}
