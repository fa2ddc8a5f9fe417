"""Discounted returns against a reference loop."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from curiosity.data.returns import (
    compute_n_step_returns,
)

from reference_update import DISCOUNT, compute_reference_return, make_random_inputs

SEEDS, LENGTHS = st.integers(0, 10**6), st.integers(1, 12)


@given(SEEDS, LENGTHS, st.one_of(st.none(), st.integers(1, 14)))
def test_n_step_returns_match_reference(seed, rollout_length, steps):
    inputs, values = make_random_inputs(seed, rollout_length)
    returns = compute_n_step_returns(inputs, steps)
    for (time, env_index), _ in np.ndenumerate(values):
        assert returns[time, env_index] == pytest.approx(
            compute_reference_return(inputs, time, env_index, DISCOUNT, steps or math.inf)
        )
