"""Draw published scores on a learning curve."""

from itertools import cycle
from typing import Any

from matplotlib.axes import Axes

from foray.report.loading.references import Reference

MAX_STEP_RATIO = 1.5
"""A mark beyond this multiple of the longest run's steps would compress the runs' curves."""
_MARKERS = "Ds^vPX"
_COLOR = "#374151"


def draw_references(axes: Axes, references: list[Reference], max_run_steps: int) -> str:
    """Draw the references that are in range, and return a caption with their sources."""
    markers, captions = cycle(_MARKERS), []
    for reference in references:
        points = [
            (steps, score)
            for steps, score in reference.scores
            if steps is not None and steps <= MAX_STEP_RATIO * max_run_steps
        ]
        if not points:
            continue
        label = reference.method + " (approximate)" * reference.is_approximate
        style: dict[str, Any] = {"color": _COLOR, "label": label}
        if reference.rewards == "any":
            axes.axhline(points[0][1], linewidth=0.7, linestyle="--", **style)
        else:
            axes.plot(*zip(*points, strict=True), next(markers), ms=4, mfc="none", mew=0.8, **style)
        captions.append(f" {label}: {reference.source}.")
    if not captions:
        return ""
    axes.legend(title="Published", fontsize=6.5, title_fontsize=6.5, alignment="left")
    return " Gray marks are published scores." + "".join(captions)
