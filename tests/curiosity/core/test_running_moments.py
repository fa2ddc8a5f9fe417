"""Running moments against NumPy."""

import numpy as np
import pytest
import torch

from curiosity.core.running_moments import (
    COUNT,
    MEAN,
    compute_variance,
    make_moments,
    update_moments,
)


@pytest.mark.parametrize("decay", [None, 0.7])
def test_moments_match_a_weighted_mean_and_variance(decay):
    samples = np.random.default_rng(0).normal(5, 2, (9, 2))
    moments = make_moments(2)
    for chunk in torch.tensor(samples).split([4, 1, 4]):
        update_moments(moments, chunk, *[decay] if decay else [])
    weights = (decay or 1) ** np.repeat([2, 1, 0], [4, 1, 4])
    mean = np.average(samples, 0, weights)
    np.testing.assert_allclose(moments[COUNT], weights.sum())
    np.testing.assert_allclose(moments[MEAN], mean, rtol=1e-12)
    np.testing.assert_allclose(
        compute_variance(moments), np.average((samples - mean) ** 2, 0, weights)
    )


def test_constant_has_exactly_zero_variance():
    moments = make_moments()
    for sample_count in (7, 3):
        update_moments(moments, torch.full((sample_count,), 0.1, dtype=torch.float64))
    assert (moments[MEAN], compute_variance(moments)) == (0.1, 0)
