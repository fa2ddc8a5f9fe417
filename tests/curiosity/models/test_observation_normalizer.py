"""Observation statistics."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from curiosity.data.specs import ActionSpec, EnvSpec
from curiosity.models.normalizer import ObservationNormalizer

from harness import make_noise_run


def test_constant_observation_is_normalized_to_zero():
    run = make_noise_run()
    trajectory = run.collect_trajectory()
    constant = replace(trajectory, frames={"image": np.full_like(trajectory.frames["image"], 7)})
    run.learner.calibrate([constant], [run.env_ids])
    assert not run.make_batch(constant).observations["image"].any()
    assert np.isfinite(list(run.update(trajectory).values())).all()


def calibrate_normalizer(key, frames):
    """Calibrate on `frames` [2, T, B, ...]: two trajectories, with one frame of history each."""
    shape = {"image": frames.shape[3:]} if key == "image" else {"vector": frames.shape[3]}
    normalizer = ObservationNormalizer(EnvSpec(ActionSpec((2,)), **shape))
    normalizer.calibrate([SimpleNamespace(frames={key: chunk}, history=1) for chunk in frames])
    return normalizer


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_images_have_a_mean_per_pixel_and_one_standard_deviation(dtype):
    frames = np.random.default_rng(0).integers(20, 90, (2, 7, 3, 4, 4, 1)).astype(dtype)
    normalizer, samples = calibrate_normalizer("image", frames), frames[:, 2:].reshape(-1, 4, 4, 1)
    std, inputs = np.sqrt(samples.var(0).mean()), torch.tensor(samples)
    assert normalizer("image", inputs).numpy() == pytest.approx(
        (samples - samples.mean(0)) / std, abs=1e-5
    )
    assert np.array_equal(inputs, samples)
    assert normalizer.image_range == pytest.approx((255 if dtype == np.uint8 else 69) / std)


def test_vectors_are_standardized_per_element_and_constants_are_scaled_by_their_magnitude():
    frames = np.random.default_rng(0).normal([3, -4, 0.5, 0], [0.5, 0, 0, 0], (2, 7, 3, 4))
    normalizer, samples = calibrate_normalizer("vector", frames), frames[:, 2:].reshape(-1, 4)
    expected = np.arcsinh((9 - samples.mean(0)) / [samples[:, 0].std(), 4, 0.5, 1])
    assert normalizer("vector", torch.full((1, 4), 9.0))[0].numpy() == pytest.approx(expected, 1e-5)
