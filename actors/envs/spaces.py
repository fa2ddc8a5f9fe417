"""Convert the policy's actions to a Gymnasium action space."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from curiosity.core.errors import InputError, require
from curiosity.data.specs import ActionSpec

MAX_ACTION_WIDTH = 100_000
# A larger bound, such as the maximum of float32 or int64, is a substitute for infinity.
MAX_ACTION_BOUND = 1e15


class ActionConverter:
    """Converts the policy's action indices or controls to elements of an action space.

    Gymnasium's ClipAction and RescaleAction are not used: their rounding maps -1 or 1 to a value
    outside the space for 30% of random float32 bounds, which an environment may reject.
    """

    def __init__(self, space: spaces.Space, preprocessing_version: int | None = None) -> None:
        self._space = space
        if isinstance(space, spaces.Discrete):
            self.spec = ActionSpec(choices=(int(space.n),))
        elif isinstance(space, spaces.MultiDiscrete):
            self.spec = ActionSpec(choices=tuple(space.nvec.ravel().tolist()))
        elif isinstance(space, spaces.MultiBinary):
            self.spec = ActionSpec(choices=(2,) * math.prod(space.shape))
        elif isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating):
            self.spec = ActionSpec(controls=math.prod(space.shape))
            limit = min(MAX_ACTION_BOUND, float(np.finfo(space.low.dtype).max))
            magnitude = float(np.abs([space.low, space.high]).max(initial=0))
            require(
                magnitude < (math.inf if preprocessing_version == 1 else limit),
                f"The action space {space} is unbounded, or has a bound of {limit:g} or more. "
                "Set finite bounds that match the range of valid actions.",
            )
        elif isinstance(space, spaces.Box):
            bounds = zip(space.low.ravel().tolist(), space.high.ravel().tolist(), strict=True)
            self.spec = ActionSpec(choices=tuple(high - low + 1 for low, high in bounds))
        else:
            raise InputError(
                f"The action space {space} is not supported. Wrap the environment in a "
                "gymnasium.ActionWrapper that takes Discrete, MultiDiscrete, MultiBinary or "
                "Box actions."
            )
        require(self.spec.width, f"The action space {space} is empty.")
        require(
            self.spec.width <= MAX_ACTION_WIDTH,
            f"The action space has {self.spec.width:,} choices; the limit is "
            f"{MAX_ACTION_WIDTH:,}. Split it into a MultiDiscrete space.",
        )

    def __call__(self, actions: np.ndarray) -> list[Any]:
        """Return one action per environment for `actions` [B, spec.size]."""
        space = self._space
        if isinstance(space, spaces.Discrete):
            return (actions[:, 0].astype(np.int64) + int(space.start)).tolist()
        actions = actions.reshape(len(actions), *space.shape or ())
        if isinstance(space, spaces.Box) and self.spec.choices:
            actions = actions + space.low
        elif isinstance(space, spaces.Box):
            fraction = (actions + 1) / 2
            actions = space.low * (1 - fraction) + space.high * fraction
            actions = np.clip(actions, space.low, space.high)
        elif isinstance(space, spaces.MultiDiscrete):
            actions = actions + space.start
        return [np.array(action, space.dtype) for action in actions]
