"""The config section of the returns, the actor-critic loss and the optimizer."""

import math
from dataclasses import dataclass
from typing import Literal

from curiosity.core.config_field import config_field
from curiosity.core.errors import require
from curiosity.data.specs import RewardScaling

SCHEDULED_FIELDS = ("learning_rate", "entropy_weight", "intrinsic_weight")


@dataclass(frozen=True, kw_only=True)
class LearnerConfig:
    """The objective and its optimization."""

    extrinsic_weight: float = config_field(0.0, "Weight of the extrinsic advantage.", ge=0)
    intrinsic_weight: float = config_field(1.0, "Weight of the intrinsic advantage.", ge=0)
    intrinsic_half_life: int | None = config_field(
        None, "Steps in which the intrinsic weight halves. Null: constant.", ge=1
    )
    extrinsic_discount: float = config_field(0.99, "γ of the extrinsic return.", ge=0, le=1)
    intrinsic_discount: float = config_field(0.99, "γ of the intrinsic return.", ge=0, lt=1)
    extrinsic_scaling: RewardScaling | None = config_field(
        None, "Extrinsic reward scaling. Null: clip for Atari, none for mazes, else normalise."
    )
    intrinsic_scaling: RewardScaling | Literal["standardise"] = config_field(
        "normalise", "Intrinsic reward scaling."
    )
    max_normalized_reward: float | None = config_field(
        10.0, "Bound on a reward's magnitude under `normalise` and `standardise`. Null: none.", gt=0
    )
    trace: float = config_field(0.95, "λ of V-trace, which is GAE's on-policy.", ge=0, le=1)
    clip: float | None = config_field(0.1, "PPO's clip range ε. Null: no clipping.", gt=0)
    entropy_weight: float = config_field(0.001, "Weight of the entropy bonus.", ge=0)
    value_weight: float = config_field(0.5, "Weight of the value loss.", ge=0)
    passes: int = config_field(3, "Epochs per update.", ge=1, le=1000)
    minibatches: int = config_field(8, "Minibatches per epoch; at most one per environment.", ge=1)
    learning_rate: float = config_field(3e-4, "Adam's learning rate. 0 freezes the agent.", ge=0)
    final_learning_rate: float | None = config_field(
        None, "The learning rate at the end of the schedule. Null: constant.", ge=0
    )
    final_entropy_weight: float | None = config_field(
        None, "The entropy weight at the end of the schedule. Null: constant.", ge=0
    )
    final_intrinsic_weight: float | None = config_field(
        None, "The intrinsic weight at the end of the schedule. Null: constant.", ge=0
    )
    schedule: Literal["linear", "cosine"] = config_field(
        "linear", "Interpolation from each initial value to its final value."
    )
    schedule_steps: int | None = config_field(
        None, "The step at which the schedule ends. Null: `steps` when the run is created.", ge=1
    )
    curiosity_learning_rate: float | None = config_field(
        None, "For the intrinsic reward's networks. Null: learner.learning_rate.", gt=0
    )
    curiosity_passes: int | None = config_field(
        1, "Epochs that also train the intrinsic reward's networks. Null: all.", ge=1
    )
    curiosity_loss_weight: float = config_field(
        1.0, "Weight of the intrinsic reward's losses: ICM's 1/λ.", gt=0
    )
    max_gradient_norm: float | None = config_field(
        None, "Clip gradients to this norm. Null: no clipping.", gt=0
    )
    gradient_clipping: Literal["separate", "joint"] = config_field(
        "separate", "Clip the intrinsic reward's gradients separately, or with the agent's."
    )
    device: Literal["auto", "cpu", "cuda"] = config_field(
        "auto", "`auto` selects a GPU if there is one."
    )
    precision: Literal["auto", "float32", "bfloat16"] = config_field(
        "auto",
        "`auto` selects bfloat16 where it is native. Actors use `auto` unless this is float32.",
    )
    cuda_graphs: bool = config_field(True, "On a GPU, replay each update's kernels as CUDA graphs.")
    compile: bool = config_field(
        False, "Use torch.compile, which is slow to start. Meant for a GPU."
    )
    threads: int | None = config_field(
        None, "The learner's CPU threads. Null: from the core count.", ge=1, le=1024
    )

    def __post_init__(self) -> None:
        require(
            self.extrinsic_weight or self.intrinsic_weight,
            "learner.extrinsic_weight and learner.intrinsic_weight are both 0: "
            "there is nothing to learn from.",
        )
        require(
            self.intrinsic_half_life is None or (self.extrinsic_weight and self.intrinsic_weight),
            "learner.intrinsic_half_life shifts the mix of two rewards, so it needs both "
            "learner.extrinsic_weight and learner.intrinsic_weight above 0.",
        )
        require(
            self.final_intrinsic_weight is None
            or (self.extrinsic_weight and self.intrinsic_weight and not self.intrinsic_half_life),
            "learner.final_intrinsic_weight needs both learner.extrinsic_weight and "
            "learner.intrinsic_weight above 0, and learner.intrinsic_half_life null.",
        )
        require(
            self.final_learning_rate is None or self.learning_rate,
            "learner.final_learning_rate needs learner.learning_rate above 0.",
        )

    @property
    def final_values(self) -> dict[str, float]:
        """The final value of each field that has a schedule."""
        values = {name: getattr(self, f"final_{name}") for name in SCHEDULED_FIELDS}
        return {name: value for name, value in values.items() if value is not None}

    def compute_scheduled_values(self, step: int) -> dict[str, float]:
        """Return the value at `step` of each field that has a schedule."""
        if not (final_values := self.final_values):
            return {}
        assert self.schedule_steps
        fraction = min(1.0, step / self.schedule_steps)
        if self.schedule == "cosine":
            fraction = (1 - math.cos(math.pi * fraction)) / 2
        return {
            name: (1 - fraction) * getattr(self, name) + fraction * final_value
            for name, final_value in final_values.items()
        }
