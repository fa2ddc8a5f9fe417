"""Schedules, and the clip fraction and explained variance."""

import numpy as np
import pytest
import torch

import foray
from learner.config import LearnerConfig
from learner.losses import compute_actor_critic_loss
from learner.state import export_state

from harness import LocalRun, assert_arrays_equal, restore_learner
from runs import QUICK_SETTINGS, read_jsonl, train_locally

BOTH_REWARDS = QUICK_SETTINGS | {"learner.extrinsic_weight": 1, "curiosity.width": 8}


@pytest.mark.parametrize(("schedule", "quarter"), [("linear", 3.5), ("cosine", 3 + 0.5**0.5)])
def test_values_are_interpolated_and_then_held(schedule, quarter):
    config = LearnerConfig(
        entropy_weight=4, final_entropy_weight=2, schedule=schedule, schedule_steps=100
    )
    values = [config.compute_scheduled_values(s)["entropy_weight"] for s in (0, 25, 100, 900)]
    assert values == pytest.approx([4, quarter, 2, 2])


@pytest.mark.parametrize("name", ["learning_rate", "entropy_weight", "intrinsic_weight"])
def test_a_scheduled_update_equals_one_with_the_constant_value(name):
    settings = {f"learner.{name}": 2**-6, f"learner.final_{name}": 0, "steps": 256}
    run = LocalRun("rnd", **BOTH_REWARDS | settings | {"learner.curiosity_learning_rate": None})
    run.update()
    constant_learner = restore_learner(run, **{name: 2**-7, f"final_{name}": None})
    trajectory = run.collect_trajectory()
    assert run.update(trajectory)[name] == 2**-7
    constant_learner.update([trajectory], run.env_ids)
    assert_arrays_equal(export_state(run.learner), export_state(constant_learner))


@pytest.mark.slow
def test_raising_steps_does_not_move_the_schedule(tmp_path):
    settings = {"learner.entropy_weight": 1, "learner.final_entropy_weight": 0.5}
    settings["record.log_steps"] = 128
    train_locally(tmp_path, steps=256, **settings)
    train_locally(tmp_path, steps=384, **settings)
    foray.resume(tmp_path, steps=512, quiet=True)
    assert [line["entropy_weight"] for line in read_jsonl(tmp_path)] == [1, 0.75, 0.5, 0.5]


@pytest.mark.parametrize(
    "settings", [{"schedule": "cosine"}, {"schedule_steps": 9}, {"final_intrinsic_weight": 1}]
)
def test_a_schedule_setting_without_an_effect_is_rejected(settings):
    with pytest.raises(foray.InputError, match=f"learner.{next(iter(settings))}"):
        foray.make_config("ppo", learner=settings)


def test_explained_variance_and_clip_fraction_match_a_reference():
    run = LocalRun("rnd", **BOTH_REWARDS | {"learner.precision": "float32", "learner.clip": 0.2})
    trajectory, agent = run.collect_trajectory(), restore_learner(run).agent
    batch = run.make_batch(trajectory)
    hidden = agent.unroll(batch).detach()
    metrics = run.update(trajectory)
    (data,) = run.learner._data_by_slot_count.values()
    values, targets = agent.value(hidden).detach().numpy(), data.targets["value_targets"].numpy()
    expected = 1 - np.var(targets - values, (0, 1)) / np.var(targets, (0, 1))
    actual = [metrics["explained_variance"], metrics["intrinsic_explained_variance"]]
    assert actual == pytest.approx(expected, abs=1e-4)
    ratios = torch.tensor([0.7, 0.85, 0.9, 1, 1.1, 1.15, 1.25, 2])
    shifted = data.targets | {"log_probs": data.targets["log_probs"] - ratios.log()}
    _, metrics = compute_actor_critic_loss(
        agent, run.config.learner, hidden, batch.actions, shifted, torch.zeros(())
    )
    assert metrics["learner:clip_fraction"] == 3 / 8
