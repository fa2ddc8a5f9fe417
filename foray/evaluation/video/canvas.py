"""Lay out a video frame. Axes and labels are cached; only animated artists are redrawn."""

from collections.abc import Sequence
from typing import Any

import cv2
import matplotlib.style
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text

from foray.evaluation.video.analyzer import StepDiagnostics
from foray.evaluation.video.plots import COLORS, GRAY, ActionValueBars, ScrollingPlot

# In pixels.
MARGIN = 20
HEADER_HEIGHT = 52
MAX_SCREEN_SIZE = 640
PANEL_WIDTH = 690
IMAGE_SIZE = 168
MIN_PLOT_HEIGHT = 160
TICK_LABEL_WIDTH = 62
STYLE: Any = [
    "default",
    {
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.edgecolor": "#555555",
        "legend.frameon": False,
        "legend.fontsize": 10,
        "legend.borderaxespad": 0,
        "legend.borderpad": 0.2,
        "legend.columnspacing": 1.2,
        "text.parse_math": False,
    },
]

Box = tuple[int, int, int, int]
"""Left, top, width and height."""


class Canvas:
    """The environment's screen on the left. On the right, images and Q-values above the plots."""

    @matplotlib.style.context(STYLE)
    def __init__(
        self,
        title: str,
        screen: np.ndarray,
        template: StepDiagnostics,
        action_names: Sequence[str] | None,
    ) -> None:
        """Size the layout for `screen` [H, W, 3] and the panels in `template`."""
        # An integer scale factor keeps the screen sharp.
        scale = max(1, MAX_SCREEN_SIZE // max(screen.shape[:2]))
        height, width = (scale * side for side in screen.shape[:2])
        image_row_height = IMAGE_SIZE + 60 if template.images or template.action_values else 0
        body_height = max(height, image_row_height + MIN_PLOT_HEIGHT * len(template.plots) + 24)
        left = width + 2 * MARGIN
        frame_size = (left + PANEL_WIDTH + MARGIN, HEADER_HEIGHT + body_height + MARGIN)
        self._width, self._height = (side + side % 2 for side in frame_size)
        # The extra 0.1 keeps floating-point rounding from dropping a pixel.
        self._figure = Figure(((self._width + 0.1) / 100, (self._height + 0.1) / 100), dpi=100)
        self._agg = FigureCanvasAgg(self._figure)
        self._screen_box = (MARGIN, HEADER_HEIGHT, width, height)
        self._add_text(MARGIN, 34, title, fontsize=13, fontweight="bold")
        self._status_text = self._add_text(left + PANEL_WIDTH, 34, "", fontsize=13, ha="right")
        self._image_boxes: dict[str, Box] = {}
        panel_left = left + TICK_LABEL_WIDTH
        title_baseline, panel_top = HEADER_HEIGHT + 14, HEADER_HEIGHT + 24
        for name in template.images:
            self._add_text(panel_left, title_baseline, name, fontsize=11)
            self._image_boxes[name] = (panel_left, panel_top, IMAGE_SIZE, IMAGE_SIZE)
            panel_left += IMAGE_SIZE + 12
        self._bars = None
        for name, values in list(template.action_values.items())[:1]:
            self._add_text(panel_left, title_baseline, f"{name}, less their mean", fontsize=11)
            bars_left = panel_left + 80
            bars_width = left + PANEL_WIDTH - bars_left
            axes = self._add_axes((bars_left, panel_top, bars_width, IMAGE_SIZE - 16))
            labels = action_names or [str(index) for index in range(len(values))]
            self._bars = ActionValueBars(axes, labels)
        plots_top, plots_height = HEADER_HEIGHT + image_row_height, body_height - image_row_height
        self._plots = self._add_plots(template, (left, plots_top, PANEL_WIDTH, plots_height))
        self._animated_artists: list[Artist] = [
            self._status_text,
            *(self._bars.artists if self._bars else ()),
            *(artist for plot in self._plots.values() for artist in plot.artists),
        ]
        self._background: Any = None

    def _add_plots(self, template: StepDiagnostics, box: Box) -> dict[str, ScrollingPlot]:
        left, top, width, height = box
        left, width = left + TICK_LABEL_WIDTH, width - TICK_LABEL_WIDTH
        plots, plot_height = {}, (height - 24) // len(template.plots)
        for title, lines in template.plots.items():
            self._add_text(left, top + 14, title, fontsize=11)
            title_height = 44 if len(lines) > 1 else 30
            axes = self._add_axes(
                (left, top + title_height, width, plot_height - title_height - 18)
            )
            colors: Sequence[str] = COLORS
            if baseline_labels := template.baseline_labels & lines.keys():
                colors = [GRAY if label in baseline_labels else "#D55E00" for label in lines]
            plots[title] = ScrollingPlot(axes, list(lines), colors)
            axes.tick_params(labelbottom=len(plots) == len(template.plots))
            top += plot_height
        axes.set_xlabel("Steps ago")
        return plots

    def _add_axes(self, box: Box) -> Axes:
        left, top, width, height = box
        x, y = left / self._width, 1 - (top + height) / self._height
        return self._figure.add_axes((x, y, width / self._width, height / self._height))

    def _add_text(self, left: int, baseline: int, text: str, **style: Any) -> Text:
        return self._figure.text(left / self._width, 1 - baseline / self._height, text, **style)

    def draw(self, screen: np.ndarray, diagnostics: StepDiagnostics) -> np.ndarray:
        """Return a new uint8 RGB video frame that shows `screen` [H, W, 3] and `diagnostics`."""
        self._status_text.set_text(f"Step {diagnostics.step:,}    Score {diagnostics.score:,g}")
        limits_changed = [
            self._plots[title].update(list(lines.values()))
            for title, lines in diagnostics.plots.items()
        ]
        if self._bars:
            action_values = next(iter(diagnostics.action_values.values()))
            limits_changed.append(self._bars.update(action_values, diagnostics.action))
        if any(limits_changed) or not self._background:
            self._draw_background()
        self._agg.restore_region(self._background)
        for artist in self._animated_artists:
            self._figure.draw_artist(artist)
        frame = cv2.cvtColor(np.asarray(self._agg.buffer_rgba()), cv2.COLOR_RGBA2RGB)
        _paste_image(frame, screen, self._screen_box)
        for name, image in diagnostics.images.items():
            _paste_image(frame, image, self._image_boxes[name])
        return frame

    @matplotlib.style.context(STYLE)
    def _draw_background(self) -> None:
        for artist in self._animated_artists:
            artist.set_animated(True)
        self._agg.draw()
        self._background = self._agg.copy_from_bbox(self._figure.bbox)


def _paste_image(frame: np.ndarray, image: np.ndarray, box: Box) -> None:
    """Resize `image` [h, w, 3] to `box`, and write it into `frame` [H, W, 3]."""
    left, top, width, height = box
    resized = cv2.resize(image, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
    frame[top : top + height, left : left + width] = resized
