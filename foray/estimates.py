"""Means and confidence intervals over one agent's episodes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import stdtrit


def estimate_mean(values: Sequence[float]) -> dict[str, float | list[float] | None]:
    """Return the mean, the sample standard deviation and the mean's 95% Student's t interval."""
    mean, count = float(np.mean(values)), len(values)
    if count == 1:
        return {"mean": mean, "sd": None, "interval": None}
    std = float(np.std(values, ddof=1))
    margin = float(stdtrit(count - 1, 0.975)) * std / math.sqrt(count)
    return {"mean": mean, "sd": std, "interval": [mean - margin, mean + margin]}


def _is_finite(value: object) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def estimate_episode_metrics(episodes: Sequence[dict[str, Any]]) -> dict[str, dict]:
    """Apply `estimate_mean` to each metric that is a finite number in every episode."""
    return {
        name: estimate_mean([episode[name] for episode in episodes])
        for name in episodes[0]
        if name != "timed_out" and all(_is_finite(episode.get(name)) for episode in episodes)
    }
