"""Interquartile means, bootstrap intervals and rank tests over seeds (Agarwal et al. 2021)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

RESAMPLE_COUNT = 10_000
MIN_SEEDS_FOR_INTERVAL = 3
MIN_SEEDS_FOR_VERDICT = 5
SIGNIFICANCE_LEVEL = 0.05

Scores = Sequence[float]


@dataclass(frozen=True)
class Estimate:
    """A point estimate and its 95% confidence interval. A field is NaN with too few seeds."""

    value: float = np.nan
    low: float = np.nan
    high: float = np.nan


def compute_iqm(values: Scores | np.ndarray, axis: int = 0) -> np.ndarray:
    """Average `values` along `axis`, without the lowest and highest `floor(n / 4)` entries."""
    return stats.trim_mean(values, 0.25, axis=axis)


def estimate_iqm(scores: Scores) -> Estimate:
    return _bootstrap_statistic(compute_iqm, scores)


def estimate_iqm_difference(first: Scores, second: Scores) -> Estimate:
    """Estimate IQM(first) - IQM(second). Equal seeds are unpaired, so resampling is independent."""
    return _bootstrap_statistic(
        lambda x, y, axis=0: compute_iqm(x, axis) - compute_iqm(y, axis), first, second
    )


def _bootstrap_statistic(statistic: Callable[..., np.ndarray], *samples: Scores) -> Estimate:
    seed_count = min(map(len, samples))
    if not seed_count:
        return Estimate()
    value = float(statistic(*samples))
    if seed_count < MIN_SEEDS_FOR_INTERVAL:
        return Estimate(value)
    # Sorted, so that the interval does not depend on the order of the runs.
    result = stats.bootstrap(
        [np.sort(sample) for sample in samples],
        statistic,
        n_resamples=RESAMPLE_COUNT,
        vectorized=True,
        method="percentile",
        rng=0,
    )
    return Estimate(value, *map(float, result.confidence_interval))


def count_pairwise_wins(first: Scores, second: Scores) -> float:
    """Count the pairs of seeds in which `first` scores higher. A tie counts as half."""
    return float((np.sign(np.subtract.outer(first, second)) + 1).sum() / 2)


def compute_adjusted_p_values(pairs: Sequence[tuple[Scores, Scores]]) -> np.ndarray:
    """Return [pairs] two-sided Mann-Whitney p-values, with the Benjamini-Hochberg adjustment.

    A pair with too few seeds gets NaN. This is a permutation test, because a bootstrap is
    overconfident with few seeds.
    """
    indices = [i for i, pair in enumerate(pairs) if min(map(len, pair)) >= MIN_SEEDS_FOR_VERDICT]
    p_values = np.full(len(pairs), np.nan)
    p_values[indices] = stats.false_discovery_control([_run_rank_test(*pairs[i]) for i in indices])
    return p_values


def _run_rank_test(first: Scores, second: Scores) -> float:
    method = stats.PermutationMethod(n_resamples=RESAMPLE_COUNT, rng=0)
    return stats.mannwhitneyu(np.sort(first), np.sort(second), method=method).pvalue
