"""Value replay: regress the extrinsic value on replayed n-step returns (Jaderberg et al. 2017)."""

from curiosity.auxiliary.base import AuxiliaryLoss, LossInputs, NamedTensors
from curiosity.config import TasksConfig
from curiosity.models.actor_critic import EXTRINSIC, ActorCritic


class ValueReplay(AuxiliaryLoss):
    capturable = True
    uses_replay = True

    def __init__(self, config: TasksConfig, agent: ActorCritic) -> None:
        super().__init__(agent)
        self.loss_weights = {"value_replay_loss": config.value_replay}

    def compute_losses(self, inputs: LossInputs) -> NamedTensors:
        batch, outputs = inputs.replayed_rollouts
        values = inputs.agent.value(outputs.hidden)[..., EXTRINSIC]
        targets = inputs.compute_value_targets(batch, outputs, values)
        return {"value_replay_loss": (values - targets).square().mean()}
