"""The diagnostics that a component shows in a video, for T steps of one environment."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
from torch import Tensor


@dataclass(frozen=True)
class PlotLine:
    values: Tensor
    """[T, 1]. NaN leaves a gap."""
    delay: int = 0
    """The value of step t is drawn at step t + `delay`, such as the step that it predicts."""
    is_baseline: bool = False
    """Draw it in gray."""


@dataclass(frozen=True)
class VideoPanels:
    """Each dict is keyed by the panel's title."""

    plots: dict[str, dict[str, PlotLine]] = field(default_factory=dict)
    """Each plot's lines, by label."""
    images: dict[str, np.ndarray] = field(default_factory=dict)
    """uint8 [T, H, W, 3]."""
    heatmaps: dict[str, np.ndarray] = field(default_factory=dict)
    """[T, H, W], from 0 to 1."""
    action_values: dict[str, Tensor] = field(default_factory=dict)
    """[T, 1, actions]."""

    def __or__(self, other: Self) -> Self:
        return type(self)(**{name: vars(self)[name] | vars(other)[name] for name in vars(self)})
