"""A user's intrinsic reward is trained, logged and resumed, or is rejected before any logging."""

import numpy as np
import pytest
import torch

import foray
from cluster.monitoring import records
from learner.state import export_state

from harness import make_noise_run, make_small_run, restore_learner
from runs import read_jsonl, train

LOCAL = {"cluster.backend": "local", "learner.intrinsic_weight": 1, "steps": 128}


def make_run(class_name, preset=None, **kwargs):
    return make_small_run(
        preset, curiosity={"reward": f"test_rewards:{class_name}", "kwargs": kwargs}
    )


def test_reward_of_length_zero_is_calibrated_called_and_trained():
    run = make_run("EmptyMemory")
    assert run.update()["intrinsic_reward"] > 0
    assert run.learner.intrinsic_reward.is_calibrated
    assert run.learner.intrinsic_reward.weight > 0


def test_metrics_may_be_python_and_numpy_numbers():
    expected = {"int": 3, "float": 0.5, "bool": 1, "numpy": 2, "array": 1, "a:b": 4}
    assert expected.items() <= make_run("NumberMetrics").update().items()


@pytest.mark.slow
@pytest.mark.parametrize("source", ["metric", "loss"])
def test_every_name_that_the_learner_logs_is_rejected_or_prefixed(source):
    run = make_run("Logging", "combined")
    trajectory = run.collect_trajectory()
    names = run.update(trajectory).keys() - {f"user_{source}"}
    assert {"value_loss", "gradient_norm", "copy_error", "surprise_loss"} <= names
    unreserved_names = {"clip_fraction", "explained_variance", "intrinsic_explained_variance"}
    for name in names:
        reward = run.learner.intrinsic_reward
        reward.metrics.clear()
        setattr(reward, f"{source}_name", name)
        if name in unreserved_names:
            assert {name, f"learner_{name}"} <= run.update(trajectory).keys()
            continue
        with pytest.raises(foray.InputError, match=f"named '{name}'"):
            run.update(trajectory)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["step", "score", "policy_lag", "value_loss"])
def test_name_collision_fails_before_the_first_line_is_logged(tmp_path, name):
    reward = {"reward": "test_rewards:Logging", "kwargs": {"metric": name}}
    with pytest.raises(foray.InputError, match=f"named '{name}'"):
        train(tmp_path, **LOCAL, curiosity=reward)
    assert read_jsonl(tmp_path) == []


@pytest.mark.slow
def test_reserved_names_are_all_that_the_log_adds_to_the_learners_metrics(tmp_path):
    train(tmp_path, **LOCAL)
    run = make_noise_run("ppo", **{"learner.intrinsic_weight": 1})
    assert read_jsonl(tmp_path)[0].keys() - run.update(
        run.collect_trajectory()
    ).keys() == records.RUN_METRIC_NAMES | {"length"}


def test_metric_name_of_a_disabled_auxiliary_loss_is_available():
    metrics = make_run("Logging", metric="prediction_error", loss="prediction_loss").update()
    assert (metrics["prediction_error"], metrics["prediction_loss"]) == (1, 2)


def test_buffers_that_change_shape_or_dtype_are_restored_exactly():
    run = make_run("ChangingBuffers")
    run.update()
    restored, trajectory = restore_learner(run), run.collect_trajectory()
    assert restored.update([trajectory], run.env_ids) == run.update(trajectory)
    torch.testing.assert_close(restored.state_dict(), run.learner.state_dict(), rtol=0, atol=0)
    assert np.shape(export_state(restored)["intrinsic_reward.history"]) == (3,)


@pytest.mark.slow
def test_run_with_changing_buffers_resumes_from_its_directory(tmp_path):
    settings = {"env": "test_envs:Noise-v0", "emulator.image_size": 36}
    train(tmp_path, **LOCAL, **settings, curiosity={"reward": "test_rewards:ChangingBuffers"})
    assert foray.resume(tmp_path, steps=256, quiet=True)["steps"] == 256


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("lazy module", "uninitialized parameter 'layer.weight'"),
        ("bfloat16 parameter", "bfloat16 parameter 'layer.weight'"),
        ("sparse buffer", "'count' in its state_dict"),
        ("module in calibrate", "parameter 'late.weight' after __init__"),
        ("buffer module in calibrate", "module 'late' after __init__"),
        ("replaced module", "parameter 'layer.weight' after __init__"),
        ("resized parameter", "parameter 'layer.bias' after __init__"),
        ("unfrozen module", "parameter 'frozen.weight' after __init__"),
        ("removed buffer", "removed 'count'"),
    ],
)
def test_state_that_cannot_be_trained_or_resumed_is_rejected_before_training(fault, message):
    with pytest.raises(foray.InputError, match=message):
        make_run("Invalid", fault=fault)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("module in reward", "parameter 'late.weight' after __init__"),
        ("module in list", "'layer_loss' from an unregistered parameter"),
        ("vector metric", r"shape \[2\] under 'errors' in its metrics"),
        ("text metric", "type str under 'phase' in its metrics"),
        ("array reward", "type ndarray from `reward`"),
        ("transposed reward", r"shape \[4, 6\] from `reward`"),
        ("unnamed loss", "must be a dict of named scalars"),
        ("unreduced loss", "under 'layer_loss' in its losses"),
    ],
)
def test_invalid_result_is_rejected_in_the_first_update(fault, message):
    run = make_run("Invalid", fault=fault)
    with pytest.raises(foray.InputError, match=message):
        run.update()


@pytest.mark.parametrize(
    ("class_name", "message"),
    [("MisspelledMethod", "no `reward` method"), ("Uninitialized", r"super\(\).__init__")],
)
def test_incomplete_class_is_rejected_before_the_run_starts(tmp_path, class_name, message):
    with pytest.raises(foray.InputError, match=message):
        train(tmp_path / "run", **LOCAL, curiosity={"reward": f"test_rewards:{class_name}"})
    assert not (tmp_path / "run").exists()


def test_resized_bfloat16_buffer_is_restored_as_bfloat16():
    run = make_run("ChangingBuffers")
    expected = run.learner.intrinsic_reward.low_precision = torch.rand(3).bfloat16()
    torch.testing.assert_close(restore_learner(run).intrinsic_reward.low_precision, expected)
