"""Checks that a user's environment follows the Gymnasium API."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import NormalizeObservation, NormalizeReward

from curiosity.core.errors import InputError, require

STEP_RULE = "step() must return 5 values: observation, reward, terminated, truncated, info."
RESET_RULE = "reset() must accept `seed` and `options`, and return 2 values: observation, info."


class ApiChecker(gymnasium.Wrapper):
    """Checks every result's length, and the types at the first step and at each episode's end."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self._has_stepped = False

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        try:
            result = self.env.reset(**options)
        except TypeError as error:
            if "reset() got an unexpected keyword argument" in str(error):
                raise _make_error(RESET_RULE, str(error)) from error
            raise
        if not (_has_length(result, 2) and isinstance(result[1], dict)):
            raise _make_error(RESET_RULE, f"it returned {_describe_value(result)}")
        return result

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        try:
            result = self.env.step(action)
        except ValueError as error:
            # An inner wrapper, such as TimeLimit, unpacks the result first.
            if "values to unpack (expected 5" in str(error):
                raise _make_error(STEP_RULE, str(error)) from error
            raise
        if not _has_length(result, 5):
            raise _make_error(STEP_RULE, f"it returned {_describe_value(result)}")
        if not self._has_stepped or result[2] or result[3]:
            self._has_stepped = True
            _check_step_types(*result[1:])
        return result


def _check_step_types(reward: Any, terminated: Any, truncated: Any, info: Any) -> None:
    for name, value in [("reward", reward), ("terminated", terminated), ("truncated", truncated)]:
        if isinstance(value, (int, float)):
            continue
        array = np.asarray(value)
        if array.size != 1 or array.dtype.kind not in "biuf":
            rule = f"step() must return one number or boolean as `{name}`."
            raise _make_error(rule, f"it returned {_describe_value(value)}")
    if not (isinstance(info, dict) and isinstance(info.get("figures", {}), dict)):
        rule = 'step() must return a dict as `info`, and info["figures"], if any, must be a dict.'
        raise _make_error(rule, f"it returned {info!r:.80}")


def _has_length(result: Any, length: int) -> bool:
    # Called at every step, and `tuple | list` would construct a union each time.
    return isinstance(result, (tuple, list)) and len(result) == length


def _describe_value(value: Any) -> str:
    size = f" of length {len(value)}" if isinstance(value, tuple | list) else ""
    shape = f" of shape {value.shape}" if isinstance(value, np.ndarray) else ""
    return f"{type(value).__name__}{size}{shape}"


def _make_error(rule: str, violation: str) -> InputError:
    return InputError(f"The environment violates the Gymnasium API ({violation}). {rule}")


def reject_running_statistics(env: gymnasium.Env) -> None:
    """Reject wrappers whose statistics a checkpoint would not contain."""
    while isinstance(env, gymnasium.Wrapper):
        require(
            not (
                isinstance(env, NormalizeObservation | NormalizeReward) and env.update_running_mean
            ),
            f"The environment uses {type(env).__name__}, whose running statistics are not "
            "checkpointed, so evaluation and a resumed run would differ from training. Remove the "
            "wrapper: Foray normalizes observations and rewards, and saves the statistics.",
        )
        env = env.env
