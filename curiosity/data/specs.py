"""An environment's observation and action shapes, independent of Gymnasium."""

from dataclasses import dataclass
from typing import Literal

RewardScaling = Literal["clip", "normalise", "none"]


@dataclass(frozen=True)
class ActionSpec:
    """A discrete or continuous action space. Exactly one of `choices` and `controls` is set.

    An action is a vector of `size` numbers: zero-based int64 indices, or float32 controls, which
    are clipped to [-1, 1] and rescaled to the environment's bounds when it is stepped.
    """

    choices: tuple[int, ...] = ()
    """The number of options in each discrete dimension: `(n,)` for `Discrete(n)`."""
    controls: int = 0
    """The number of continuous dimensions, or 0 for a discrete space."""

    @property
    def size(self) -> int:
        """The number of action dimensions: the length of the last axis of `batch.actions`."""
        return self.controls or len(self.choices)

    @property
    def width(self) -> int:
        """The length of an encoded action: `controls`, or one one-hot vector per dimension."""
        return self.controls or sum(self.choices)


@dataclass(frozen=True)
class EnvSpec:
    """An environment's action space, and the shapes of its observations after preprocessing."""

    actions: ActionSpec
    """The action space."""
    image: tuple[int, int, int] | None = None
    """The height, width and channel count of one frame, or None without image observations."""
    stack: int = 1
    """The number of stacked frames in an image observation."""
    vector: int = 0
    """The length of the vector observation, including its stacked frames, or 0 without one."""
    reward_scaling: RewardScaling = "normalise"
    """The default scaling of this environment's extrinsic rewards, which the config overrides."""
    sticky_actions: float = 0.0
    """The probability that a frame repeats the previous action. It is only reported."""
    unused_observations: tuple[str, ...] = ()
    """The entries of the observation space that are unsupported, and therefore ignored."""
    one_hot_ranges: tuple[tuple[int, int], ...] = ()
    """The ascending (start, stop) ranges of the vector that are one-hot, and not normalized."""
