r"""An auxiliary loss: predict from the agent's hidden output whether the step is terminal.

cd examples
foray train ppo --env CartPole-v1 --steps 1e5 \
    --tasks.losses '{name: termination_loss:TerminationLoss, weight: 0.5, kwargs: {width: 32}}'
"""

from torch import Tensor, nn

import foray


class TerminationLoss(foray.AuxiliaryLoss):
    # Fixed shapes and no host synchronization, so that a GPU replays it as a CUDA graph.
    capturable = True

    def __init__(self, agent, width: int = 64) -> None:
        super().__init__(agent)
        self.head = nn.Sequential(
            nn.Linear(agent.hidden_size, width), nn.ReLU(), nn.Linear(width, 1)
        )

    def compute_losses(self, inputs) -> dict[str, Tensor]:
        logits = self.head(inputs.hidden)[..., 0].float()  # [T, B]
        labels = inputs.minibatch.terminated.float()
        return {"termination_loss": nn.functional.binary_cross_entropy_with_logits(logits, labels)}
