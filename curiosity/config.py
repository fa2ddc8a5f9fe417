"""Config sections of the actor-critic, the intrinsic reward and the auxiliary losses."""

from dataclasses import dataclass
from typing import Any, Literal

from curiosity.core.config_field import config_field
from curiosity.core.errors import require
from curiosity.core.registry import AUXILIARY_LOSSES, ENCODERS, INTRINSIC_REWARDS

MAX_HORIZON = 64
PAPER_WEIGHTS = (1.0, 0.2)
_ENCODER_CHOICES = f"{', '.join(ENCODERS.names)}, or your own class as `module:Class`"


def _check_encoder(section: str, name: str, kwargs: dict[str, Any], *other_names: str) -> None:
    ENCODERS.check_name(name, f"{section}.encoder", *other_names)
    require(
        ":" in name or not kwargs,
        f"{section}.encoder_kwargs is for your own encoder class; {name} takes none.",
    )


@dataclass(frozen=True, kw_only=True)
class ComponentConfig:
    """A user-defined class and its keyword arguments."""

    name: str
    kwargs: dict[str, Any] = config_field(dict, "Keyword arguments of the class.")

    def __post_init__(self) -> None:
        require(":" in self.name, f"A class is named as module:Class, not as {self.name!r}.")


@dataclass(frozen=True, kw_only=True)
class UserLossConfig(ComponentConfig):
    """A user-defined auxiliary loss."""

    weight: float = config_field(1.0, "The weight of its losses.", gt=0)


@dataclass(frozen=True, kw_only=True)
class AgentConfig:
    """The actor-critic network."""

    encoder: str = config_field(
        "small",
        f"The policy's encoder: {_ENCODER_CHOICES}. `features` shares the intrinsic reward's.",
    )
    encoder_kwargs: dict[str, Any] = config_field(dict, "Keyword arguments of your own encoder.")
    hidden: tuple[int, ...] = config_field(
        (), "Widths of the linear layers after the encoder.", max_length=16
    )
    layer_norm: bool = config_field(False, "Apply LayerNorm to the encoder's last layer.")
    lstm: int = config_field(0, "Width of the LSTM; 0 for a feed-forward agent.", ge=0, le=8192)
    policy_gain: float = config_field(
        0.01, "Gain of the policy head's orthogonal initialization.", gt=0
    )
    sees_action: bool = config_field(False, "Feed the previous action to the agent.")
    sees_reward: bool = config_field(False, "Feed the previous extrinsic reward to the agent.")

    def __post_init__(self) -> None:
        _check_encoder("agent", self.encoder, self.encoder_kwargs, "features")
        require(
            all(1 <= width <= 8192 for width in self.hidden),
            f"agent.hidden: widths must be from 1 to 8192, not {list(self.hidden)}.",
        )


def _check_weights(name: str, weights: tuple[float, ...]) -> None:
    require(
        1 <= len(weights) <= MAX_HORIZON,
        f"{name}: give 1 to {MAX_HORIZON} weights, one for each step ahead, not {len(weights)}.",
    )
    require(min(weights) >= 0, f"{name}: a weight cannot be negative, as {min(weights)} is.")
    require(max(weights) > 0, f"{name}: at least one weight must be above 0.")


@dataclass(frozen=True, kw_only=True)
class EnsembleMember:
    """One forward model of an ensemble."""

    weights: tuple[float, ...]
    share: float = config_field(1.0, "Its weight in the sum of rewards.", gt=0)

    def __post_init__(self) -> None:
        _check_weights("curiosity.ensemble", self.weights)


@dataclass(frozen=True, kw_only=True)
class CuriosityConfig:
    """The intrinsic reward. It is computed whenever learner.intrinsic_weight is above 0."""

    reward: str = config_field(
        "multistep", f"{', '.join(INTRINSIC_REWARDS.names)}, or your own class as `module:Class`."
    )
    kwargs: dict[str, Any] = config_field(dict, "Keyword arguments of your own class, as YAML.")
    weights: tuple[float, ...] = config_field(
        PAPER_WEIGHTS, "Weight of the error at each step ahead; their number is the horizon."
    )
    ensemble: tuple[EnsembleMember, ...] = config_field(
        (),
        "An ensemble of forward models, each {weights: [...], share: U}.",
        max_length=64,
    )
    actions: Literal["taken", "imagined"] = config_field(
        "taken", "Source of the actions after the first: the trajectory or the policy."
    )
    distance: Literal["squared", "norm"] = config_field("squared", "Between prediction and target.")
    eta: float = config_field(1.0, "η, the reward's scale. Reward normalization cancels it.", gt=0)
    features: Literal["random", "inverse", "vae", "pixels"] = config_field(
        "random", "The feature space in which predictions are made."
    )
    encoder: str = config_field("burda", f"The encoder of the feature space: {_ENCODER_CHOICES}.")
    encoder_kwargs: dict[str, Any] = config_field(dict, "Keyword arguments of your own encoder.")
    width: int = config_field(512, "Width of the forward and inverse models.", ge=1, le=8192)
    blocks: int = config_field(1, "Residual blocks in the forward model.", ge=0, le=32)
    beta: float | None = config_field(
        None, "ICM's β: the forward loss's weight in training inverse features.", gt=0, lt=1
    )

    def __post_init__(self) -> None:
        INTRINSIC_REWARDS.check_name(self.reward)
        _check_encoder("curiosity", self.encoder, self.encoder_kwargs)
        _check_weights("curiosity.weights", self.weights)
        require(
            not self.ensemble or self.weights in (PAPER_WEIGHTS, (1.0,)),
            "curiosity.ensemble replaces curiosity.weights: give each member its own weights.",
        )
        require(
            self.beta is None or self.features == "inverse",
            "curiosity.beta trains inverse features. Set curiosity.features to inverse, "
            "or curiosity.beta to null.",
        )
        require(
            not self.kwargs or "kwargs" in self.reward_fields,
            f"curiosity.kwargs is for your own reward class; {self.reward} takes none.",
        )

    @property
    def reward_fields(self) -> frozenset[str]:
        """The fields of this section that the selected reward reads."""
        return INTRINSIC_REWARDS.get_config_fields(self.reward)

    @property
    def members(self) -> tuple[EnsembleMember, ...]:
        return self.ensemble or (EnsembleMember(weights=self.weights),)

    @property
    def horizon(self) -> int:
        """The number of steps that a step's reward depends on, including itself."""
        if "weights" not in self.reward_fields:
            return 1
        return max(len(member.weights) for member in self.members)


@dataclass(frozen=True, kw_only=True)
class TasksConfig:
    """Auxiliary losses, which train the agent's encoder and LSTM. A weight of 0 disables one."""

    pixel_control: float = config_field(0.0, "Weight of UNREAL's pixel control.", ge=0)
    reward_prediction: float = config_field(0.0, "Weight of UNREAL's reward prediction.", ge=0)
    value_replay: float = config_field(0.0, "Weight of UNREAL's value replay.", ge=0)
    prediction: float = config_field(0.0, "Weight of predicting the next observation.", ge=0)
    surprise: float = config_field(0.0, "Weight of the surprise Q-loss.", ge=0)
    losses: tuple[UserLossConfig, ...] = config_field(
        (), "Your own losses, each module:Class or {name, weight, kwargs}.", max_length=64
    )
    replay_steps: int = config_field(
        2000, "Replay buffer capacity, in steps per environment.", ge=1
    )
    replay_megabytes: int = config_field(
        2048, "Replay buffer limit. The oldest steps are evicted.", ge=1
    )
    replay_share: float = config_field(
        0.25, "Replayed steps per new step, in each epoch.", gt=0, le=16
    )
    predict: Literal["pixels", "features"] = config_field(
        "pixels", "The prediction target: the next frame, or frozen random features of it."
    )
    decoder_width: int = config_field(16, "Channels of the frame decoder.", ge=1, le=1024)
    decoder_share: float = config_field(
        0.25, "Fraction of steps that train the decoder.", gt=0, le=1
    )
    surprise_discount: float = config_field(0.99, "γ of the surprise return.", ge=0, lt=1)
    surprise_steps: int | None = config_field(
        None, "N of the n-step surprise return. Null: to the rollout's end.", ge=1
    )
    explorers: float = config_field(
        0.0, "Fraction of environments acting on the surprise Q-values.", ge=0, lt=1
    )
    explorer_epsilon: float = config_field(0.1, "ε of the explorers' ε-greedy policy.", gt=0, le=1)

    def __post_init__(self) -> None:
        names = [loss.name for loss in self.losses]
        require(len(set(names)) == len(names), f"tasks.losses repeats a class: {names}.")
        require(
            self.prediction or not self.surprise,
            "tasks.surprise needs the error of tasks.prediction, so that must be above 0 too.",
        )
        require(
            self.surprise or not self.explorers,
            "tasks.explorers act on the surprise Q-values, so tasks.surprise must be above 0.",
        )

    @property
    def enabled_losses(self) -> list[str]:
        """The registered names of the auxiliary losses whose weight is above 0."""
        return [name for name in AUXILIARY_LOSSES.names if getattr(self, name)]

    @property
    def uses_replay(self) -> bool:
        return any(
            "replay_steps" in AUXILIARY_LOSSES.get_config_fields(name)
            for name in self.enabled_losses
        )
