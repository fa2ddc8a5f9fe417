"""Time series of a run, with downsampling and moving averages."""

from dataclasses import dataclass

import numpy as np

from cluster.monitoring.records import SCORE_WINDOW_EPISODES

MAX_PLOT_POINTS = 300
"""The number of points that a plot can resolve along one line."""


@dataclass(frozen=True)
class Series:
    x: np.ndarray
    """[N], in ascending order."""
    y: np.ndarray
    """[N]."""

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, index: np.ndarray | slice) -> Series:
        return Series(self.x[index], self.y[index])

    def interpolate(self, x: np.ndarray | float) -> np.ndarray:
        return np.asarray(np.interp(x, self.x, self.y))

    def drop_non_finite(self) -> Series:
        return self[np.isfinite(self.y)]

    def downsample(self) -> Series:
        """Average adjacent points, so that at most `MAX_PLOT_POINTS` remain."""
        if len(self) <= MAX_PLOT_POINTS:
            return self
        edges = np.linspace(0, len(self), MAX_PLOT_POINTS + 1).astype(int)
        x, y = (np.add.reduceat(values, edges[:-1]) / np.diff(edges) for values in (self.x, self.y))
        return Series(x, y)


def make_spaced_indices(length: int, max_count: int) -> np.ndarray:
    """Return at most `max_count` evenly spaced indices from 0 to `length - 1`, inclusive."""
    return np.linspace(0, length - 1, min(length, max_count)).round().astype(int)


def compute_moving_average(episodes: Series) -> Series:
    """Average the last `SCORE_WINDOW_EPISODES` or fewer values at each step that ends one."""
    if not len(episodes):
        return episodes
    # A difference of cumulative sums would lose the small scores that follow a huge one.
    window_sums = np.convolve(episodes.y, np.ones(SCORE_WINDOW_EPISODES))
    # Episodes that end on the same step are unordered, so only the last of them yields a point.
    episode_counts = np.flatnonzero(np.diff(episodes.x, append=np.inf)) + 1
    window_sizes = np.minimum(episode_counts, SCORE_WINDOW_EPISODES)
    return Series(episodes.x[episode_counts - 1], window_sums[episode_counts - 1] / window_sizes)


def compute_full_window_average(episodes: Series) -> Series:
    """Return the moving average from the step at which its window is fullest.

    Otherwise a high first episode would count as the best score.
    """
    averages = compute_moving_average(episodes)
    return averages[averages.x >= episodes.x[:SCORE_WINDOW_EPISODES].max(initial=0)]


def make_episode_curve(episodes: Series) -> Series:
    """Return the moving average, subsampled for plotting."""
    averages = compute_moving_average(episodes)
    return averages[make_spaced_indices(len(averages), 4 * MAX_PLOT_POINTS)]
