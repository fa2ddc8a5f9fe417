"""Restoring the learner's state, and loading pretrained weights."""

import numpy as np
import pytest

from curiosity.core.errors import InputError
from curiosity.models.weights import flatten_weights
from learner.state import export_state, load_pretrained_weights, restore_state

from harness import assert_arrays_equal, make_noise_run, make_small_run, restore_learner


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["multistep", "multistep-paper"])
def test_frozen_features_stay_identical_through_training_and_resuming(preset):
    run = make_noise_run(preset)
    initial = export_state(run.learner)
    run.update()
    run.trainer.learner = restore_learner(run)
    run.update()
    final = export_state(run.learner)
    assert_arrays_equal(initial, final, "intrinsic_reward.space.encoder")
    assert_arrays_equal(initial, final, "agent.observation_normalizer")
    assert not np.array_equal(initial["agent.policy.weight"], final["agent.policy.weight"])


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["multistep-paper", "icm", "rnd", "combined"])
def test_restored_learner_continues_bit_identically(preset):
    # The replay buffer is not saved, so keep only the current rollout in it.
    run = make_noise_run(preset, **{"tasks.replay_steps": 12})
    run.update()
    restored_learner, trajectory = restore_learner(run), run.collect_trajectory()
    run.update(trajectory)
    restored_learner.update([trajectory], run.env_ids)
    assert_arrays_equal(export_state(run.learner), export_state(restored_learner))


def test_pretrained_weights_exclude_counters_and_must_match_in_shape():
    source_run, target_run = (
        make_noise_run("ppo", agent={"layer_norm": True}),
        make_noise_run(seed=1),
    )
    source_run.update()
    load_pretrained_weights(target_run.learner, export_state(source_run.learner))
    assert np.array_equal(
        flatten_weights(target_run.learner.agent), flatten_weights(source_run.learner.agent)
    )
    assert target_run.learner.steps == 0
    with pytest.raises(InputError, match="networks differ"):
        load_pretrained_weights(make_noise_run("a3c").learner, export_state(source_run.learner))


@pytest.mark.parametrize(
    ("source_settings", "target_settings", "tensor_prefix"),
    [
        ({"features": "inverse"}, {"features": "random"}, "space.inverse"),
        ({"features": "random"}, {"features": "inverse"}, "space.inverse"),
        ({"features": "vae"}, {"features": "random"}, "space.decoders"),
        ({"features": "random"}, {"features": "pixels"}, "ensemble.0.model"),
        ({"blocks": 2}, {"blocks": 1}, "ensemble.0.model.inner.1"),
    ],
    ids=str,
)
def test_pretrained_reward_with_another_feature_space_or_depth_is_rejected(
    source_settings, target_settings, tensor_prefix
):
    source_checkpoint = export_state(make_noise_run(curiosity=source_settings).learner)
    target_run = make_noise_run(curiosity=target_settings)
    with pytest.raises(
        InputError, match=f"networks differ: tensor 'intrinsic_reward.{tensor_prefix}"
    ):
        load_pretrained_weights(target_run.learner, source_checkpoint)


@pytest.mark.parametrize(
    "name", ["optimizer/agent.policy.weight/exp_avg", "extrinsic_normalizer.sum_moments"]
)
def test_checkpoint_with_a_missing_or_resized_tensor_is_rejected(name):
    learner = make_small_run("ppo").learner
    arrays = export_state(learner)
    with pytest.raises(InputError, match=rf"'{name}' is \[1\] in the checkpoint"):
        restore_state(learner, arrays | {name: np.zeros(1)})
    del arrays[name]
    with pytest.raises(InputError, match=f"'{name}' is absent in the checkpoint"):
        restore_state(learner, arrays)


def test_pretrained_weights_leave_networks_that_the_source_lacks_unchanged():
    source_checkpoint = export_state(make_small_run("unreal").learner)
    learner = make_small_run("combined", seed=1).learner
    initial = export_state(learner)
    load_pretrained_weights(learner, source_checkpoint)
    final = export_state(learner)
    for prefix in ("agent.core.", "agent.policy.", "auxiliary_losses.pixel_control."):
        assert_arrays_equal(final, source_checkpoint, prefix)
    for prefix in ("agent.surprise_q.", "auxiliary_losses.prediction.", "intrinsic_reward."):
        assert_arrays_equal(final, initial, prefix)
