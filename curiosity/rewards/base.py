"""The interface of an intrinsic reward, built in or user-defined."""

from collections.abc import Sequence
from typing import Self

from torch import Tensor, nn

from curiosity.config import CuriosityConfig
from curiosity.core.errors import require
from curiosity.core.registry import INTRINSIC_REWARDS, translate_component_errors
from curiosity.data.batch import Batch
from curiosity.data.specs import EnvSpec
from curiosity.data.video_panels import PlotLine, VideoPanels
from curiosity.models.actor_critic import ActorCritic

REWARD_PLOT_TITLE = "Intrinsic reward"


class IntrinsicReward(nn.Module):
    """Base class of intrinsic rewards. Only `reward` is required.

    Parameters are trained. They and buffers are checkpointed.

    Args:
        spec: The shapes of the environment's observations and actions.
    """

    capturable = False
    """Whether a CUDA graph can capture `reward` and `losses`. See docs/rewards.md."""

    def __init__(self, spec: EnvSpec) -> None:
        super().__init__()
        self.spec = spec
        """The shapes of the environment's observations and actions."""
        self.metrics: dict[str, Tensor] = {}
        """Scalars to log, which `reward` may set."""

    @classmethod
    def build_from_config(cls, config: CuriosityConfig, agent: ActorCritic) -> Self:
        """Construct the reward. By default this is `cls(agent.spec, **config.kwargs)`."""
        return cls(agent.spec, **config.kwargs)

    def make_env_state(self) -> dict[str, Tensor]:
        """Return one environment's state at the start of an episode, for `batch.env_state`."""
        return {}

    def calibrate(self, batches: Sequence[Batch]) -> None:
        """Compute statistics from the warm-up's random actions, once before the first update."""

    def precompute_batch_features(self, batch: Batch) -> Tensor | None:
        """Return [N, ...] features of all N `batch.frame_stacks`, to cache in `batch.features`."""
        return None

    def reward(self, batch: Batch) -> Tensor:
        """Return each step's raw reward, [T, B]. Called once an update, without gradients."""
        raise NotImplementedError(f"{type(self).__name__} must define the method `reward`.")

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """Return a minibatch's named scalar losses, which are summed, minimized and logged."""
        return {}

    def compute_video_panels(self, batch: Batch) -> VideoPanels:
        """Return what a video shows for `batch`, which has B = 1. By default it is the reward."""
        line = PlotLine(self.reward(batch))
        return VideoPanels(plots={REWARD_PLOT_TITLE: {REWARD_PLOT_TITLE: line}})


def make_intrinsic_reward(config: CuriosityConfig, agent: ActorCritic) -> IntrinsicReward:
    with translate_component_errors("curiosity.reward", config.reward):
        reward_class = INTRINSIC_REWARDS.resolve_class(config.reward)
        require(reward_class.reward is not IntrinsicReward.reward, "it has no `reward` method")
        reward = reward_class.build_from_config(config, agent)
        require(hasattr(reward, "metrics"), "its __init__ must call super().__init__(spec)")
    return reward
