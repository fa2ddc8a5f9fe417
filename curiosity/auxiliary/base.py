"""The interface of an auxiliary loss."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from torch import Tensor, nn

from curiosity.data.batch import Batch
from curiosity.data.video_panels import VideoPanels
from curiosity.models.actor_critic import ActorCritic, UnrollOutput

type NamedTensors = dict[str, Tensor]


class LossInputs(Protocol):
    """What the learner gives the auxiliary losses for one minibatch."""

    agent: ActorCritic
    """The policy and value network."""
    minibatch: Batch
    """Whole rollouts for a recurrent agent, and otherwise shuffled steps with T = 1."""
    hidden: Tensor
    """[T, B, hidden_size], with gradients: the agent's output at `minibatch`."""
    targets: NamedTensors
    """[T, B, ...] each: the minibatch's entries of the results of `compute_targets`."""

    @property
    def replayed_rollouts(self) -> tuple[Batch, UnrollOutput]:
        """Rollouts sampled from the replay buffer, and the agent's outputs. Losses share them."""

    def sample_reward_windows(self, pair_count: int) -> tuple[Batch, Tensor]:
        """Return replayed windows, half of which end in a reward, and their valid mask [B]."""

    def compute_value_targets(self, batch: Batch, outputs: UnrollOutput, values: Tensor) -> Tensor:
        """Return n-step extrinsic returns [T, B] of a replayed `batch`, given `values` [T, B]."""


class AuxiliaryLoss(nn.Module):
    """Base class of auxiliary losses. Only `compute_losses` is required.

    Parameters are trained with the agent's. They and buffers are checkpointed.

    Args:
        agent: For `agent.spec` and `agent.hidden_size`. It must not be kept as an attribute.
    """

    capturable = False
    """Whether a CUDA graph can capture this loss. Otherwise the whole update runs eagerly."""
    uses_replay = False
    """Whether `compute_losses` samples from the replay buffer. For built-in losses only."""

    def __init__(self, agent: ActorCritic) -> None:
        super().__init__()
        self.loss_weights: dict[str, float] = {}
        """The weight of each result of `compute_losses`. For your own class the default is 1."""

    def calibrate(self, batches: Sequence[Batch]) -> None:
        """Compute statistics from the warm-up's random actions, once before the first update."""

    def compute_targets(
        self, agent: ActorCritic, batch: Batch, outputs: UnrollOutput
    ) -> tuple[NamedTensors, NamedTensors]:
        """Return targets, [T, B, ...] each, and scalar metrics. Called before each update."""
        return {}, {}

    def compute_losses(self, inputs: LossInputs) -> NamedTensors:
        """Return unweighted scalar losses, which are logged under their names."""
        raise NotImplementedError

    def render_image(self, agent: ActorCritic) -> np.ndarray | None:
        """Return a uint8 [H, W, 3] image of the last update, for TensorBoard and W&B."""
        return None

    def compute_video_panels(self, agent: ActorCritic, batch: Batch) -> VideoPanels:
        """Return what a video shows for `batch`, which has B = 1."""
        return VideoPanels()
