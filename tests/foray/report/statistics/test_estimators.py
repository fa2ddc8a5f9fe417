"""IQM, bootstrap intervals and rank tests, against values computed by hand."""

import pytest

from foray.report.statistics.estimators import (
    Estimate,
    compute_adjusted_p_values,
    compute_iqm,
    count_pairwise_wins,
    estimate_iqm,
    estimate_iqm_difference,
)


def test_iqm_trims_a_quarter_at_each_end():
    assert compute_iqm([100, 1, 2, 3]) == 2.5
    assert compute_iqm([1, 2, 9]) == 4
    assert compute_iqm([-50, 0, 1, 2, 3, 6, 7, 900]) == 3


def test_interval_of_three_seeds_is_their_range():
    # Each extreme is drawn three consecutive times with probability 1/27, which is over 2.5%.
    assert estimate_iqm([9, 1, 2]) == Estimate(4, 1, 9)


def test_difference_interval_resamples_both_groups():
    # Three draws from (0, 0, 3) average 0 with probability 8/27, and 3 with 1/27.
    assert estimate_iqm_difference([5, 5, 5], [0, 0, 3]) == Estimate(4, 2, 5)


def test_p_values_count_permutations_and_are_adjusted_for_multiple_tests():
    separated, identical = ([6, 7, 8, 9, 10], [1, 2, 3, 4, 5]), ([1, 2, 3, 4, 5], [1, 2, 3, 4, 5])
    # Of the 252 ways to split ten seeds in half, two are this extreme.
    assert compute_adjusted_p_values([separated]) == pytest.approx([2 / 252])
    assert compute_adjusted_p_values([separated, identical]) == pytest.approx([4 / 252, 1])
    assert count_pairwise_wins([1, 3], [1, 2]) == 2.5
