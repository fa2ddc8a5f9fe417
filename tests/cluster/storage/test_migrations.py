"""The runs under tests/released were written by releases. Never regenerate one: migrate it."""

import json
import shutil

import numpy as np
import pytest
import safetensors.numpy

import foray
from cluster.storage.migrations import FORMAT, migrate_arrays
from cluster.storage.run_directory import RunDirectory
from cluster.training.builder import make_learner
from curiosity.core.running_moments import COUNT, MEAN
from foray.config.loader import PRESETS
from foray.evaluation.saved_run import SavedRun
from learner.state import export_state, restore_state

from paths import RELEASED

for_each_stored_run = pytest.mark.parametrize(
    "path", sorted(RELEASED.glob("*/*/")), ids=lambda path: f"{path.parent.name}-{path.name}"
)


def record_policy_outputs(path):
    """Return 8 steps' action probabilities, or continuous actions and log-probabilities."""
    agent, outputs = foray.load(path), []
    with agent.make_env() as env:
        action = agent.begin(env, env.reset(seed=0)[0])
        for _ in range(8):
            if agent.network.spec.actions.choices:
                outputs.append(agent.probabilities.tolist())
            else:
                outputs.append([*action.tolist(), agent.log_probability])
            action = agent.act(*env.step(action)[:2])
    return outputs


@pytest.mark.parametrize("saved_format", range(1, FORMAT + 1))
def test_each_format_has_a_stored_run_of_each_original_preset(saved_format):
    summaries = {
        path.name: RunDirectory(path).read_summary()
        for path in RELEASED.glob(f"format-{saved_format}/*/")
    }
    assert {summary["format"] for summary in summaries.values()} == {saved_format}
    assert len(summaries.keys() & PRESETS.keys()) >= 11


@for_each_stored_run
def test_a_stored_run_gives_the_policy_outputs_of_its_release(path):
    expected = json.loads((path.parent / "policy_outputs.json").read_text())[path.name]
    np.testing.assert_allclose(record_policy_outputs(path), expected, atol=2e-5)


@for_each_stored_run
def test_a_stored_run_restores_every_tensor(path):
    run, summary = SavedRun.read(path, None, None), RunDirectory(path).read_summary()
    assert run.checkpoint.weights_sha256 == summary["weights_sha256"]
    learner = make_learner(run.run_spec.config, run.run_spec.env_spec, run.device_context)
    restore_state(learner, run.checkpoint.arrays)
    assert learner.steps == summary["steps"]
    restored = export_state(learner)
    np.testing.assert_equal(restored, dict(run.checkpoint.arrays))
    stored = safetensors.numpy.load_file(max(path.glob("checkpoints/*.safetensors")))
    assert len(restored) == len(stored)
    stored.pop("tasks.surprise.running", None)
    assert {a.tobytes() for a in stored.values()} <= {a.tobytes() for a in restored.values()}


@pytest.mark.slow
@for_each_stored_run
def test_a_stored_run_resumes_in_the_current_format(path, tmp_path):
    directory = RunDirectory(shutil.copytree(path, tmp_path / "run"))
    before = directory.checkpoints.load(None, pytest.fail)
    summary = foray.resume(
        directory.path, steps=before.counters.step + 1, backend="local", quiet=True
    )
    after = directory.checkpoints.load(None, pytest.fail)
    assert (summary["status"], summary["format"]) == ("finished", FORMAT)
    assert after.arrays["counters"][0] == before.arrays["counters"][0] + 1
    assert after.counters.restart_counts == [count + 1 for count in before.counters.restart_counts]
    for name in ("metrics.jsonl", "episodes.jsonl"):
        assert (directory.path / name).read_bytes().startswith((path / name).read_bytes())


@pytest.mark.parametrize(("stored", "expected"), [([6, 4], [4, 1.5]), ([0, 0], [0, 0])])
def test_the_format_1_surprise_sum_becomes_a_mean(stored, expected):
    (moments,) = migrate_arrays({"tasks.surprise.running": np.float32(stored)}, 1).values()
    assert [moments[COUNT], moments[MEAN]] == expected


def test_a_user_rewards_own_tensor_names_are_not_renamed():
    suffix = "agent.memory.tasks.surprise.running"
    arrays = {f"{prefix}curiosity.{suffix}": np.zeros(1) for prefix in ("", "optimiser/")}
    expected = [f"{prefix}intrinsic_reward.{suffix}" for prefix in ("", "optimizer/")]
    assert list(migrate_arrays(arrays, 1)) == expected
