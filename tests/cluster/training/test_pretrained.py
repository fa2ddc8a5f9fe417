"""`init_from`: what is copied, what is calibrated anew, and which sources are rejected."""

import sys

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import foray
from cluster.storage.run_directory import RunDirectory

from harness import LocalRun
from saved_runs import remove_identities
from test_envs import Noise, Spaces

pytestmark = pytest.mark.slow

TINY = {
    "env": "test_envs:Noise-v0",
    "steps": 1,
    "envs": 2,
    "cluster.backend": "local",
    "emulator.warmup_steps": 64,
    "rollout.unroll": 8,
    "learner.passes": 1,
    "learner.minibatches": 1,
    "learner.precision": "float32",
    "learner.threads": 1,
}
MULTISTEP_WEIGHTS = ["intrinsic_reward.ensemble", "intrinsic_reward.space.encoder.network"]
CHANGING_BUFFERS = {"curiosity.reward": "test_rewards:ChangingBuffers"}


class DimNoise(Noise):
    """Its pixels vary a sixteenth as much, so its observation statistics differ."""

    def draw(self):
        return super().draw() // 16


gymnasium.register("DimNoise-v0", DimNoise)
for env_id, action_space in {
    "TwoByThree-v0": spaces.MultiDiscrete([2, 3]),
    "ThreeByTwo-v0": spaces.MultiDiscrete([3, 2]),
    "UnitControl-v0": spaces.Box(-1, 1, (1,)),
    "WideControl-v0": spaces.Box(-9, 9, (1,)),
}.items():
    gymnasium.register(
        env_id, Spaces, kwargs={"observations": spaces.Discrete(2), "actions": action_space}
    )


@pytest.fixture
def transfer(tmp_path):
    """Train a source run and then a run from it. Return the source's last and its first state."""

    def run_both(source_settings, target_settings, *, quiet=True):
        source, target = tmp_path / "source", tmp_path / "target"
        foray.train(TINY | source_settings | {"out": source}, quiet=True)
        start = {"out": target, "init_from": source, "seed": 1}
        foray.train(TINY | target_settings | start, quiet=quiet)
        return (
            RunDirectory(source).checkpoints.load(None, print).arrays,
            RunDirectory(target).checkpoints.load(0, print).arrays,
        )

    return run_both


def select_arrays(arrays, prefix):
    selected = {name: array for name, array in arrays.items() if name.startswith(prefix)}
    assert selected
    return selected


def assert_copied(source, target, prefix):
    np.testing.assert_equal(select_arrays(target, prefix), select_arrays(source, prefix))


@pytest.mark.parametrize(
    ("settings", "encoder_name"),
    [
        ({}, "intrinsic_reward.space.encoder"),
        (
            {"tasks": {"prediction": 1, "predict": "features"}},
            "auxiliary_losses.prediction.encoder",
        ),
    ],
)
@pytest.mark.parametrize("is_copied", [False, True])
def test_features_are_calibrated_under_the_sources_pixel_statistics(
    transfer, settings, encoder_name, is_copied
):
    source_settings = settings if is_copied else {"preset": "ppo", "agent.layer_norm": True}
    source, target = transfer(source_settings | {"env": "DimNoise-v0"}, settings)
    assert_copied(source, target, "agent.")
    run = LocalRun(**TINY | settings)
    state = {name: torch.tensor(target[name]) for name in run.learner.state_dict()}
    run.learner.load_state_dict(state)
    batch = run.make_batch(run.collect_trajectory())
    features = batch.frame_stacks.map(
        run.learner.get_submodule(encoder_name), batch.observation_indices
    )
    assert 0.5 < features.square().mean() < 2


@pytest.mark.parametrize(
    ("settings", "prefixes"),
    [
        ({}, MULTISTEP_WEIGHTS),
        ({"curiosity.reward": "rnd"}, ["intrinsic_reward."]),
        ({"agent.encoder": "features"}, ["intrinsic_reward."]),
        (CHANGING_BUFFERS, ["intrinsic_reward.history"]),
    ],
)
def test_the_same_reward_is_copied(transfer, settings, prefixes):
    source, target = transfer(settings | {"env": "DimNoise-v0"}, settings)
    assert_copied(source, target, ("agent.", *prefixes))


def test_reward_and_surprise_statistics_restart(transfer):
    settings = {"preset": "combined"}
    source, target = transfer(settings, settings)
    assert_copied(
        source,
        target,
        ("agent.", "auxiliary_losses.prediction.decoder", "auxiliary_losses.pixel_control"),
    )
    for name in (
        "auxiliary_losses.prediction.surprise_ema",
        "intrinsic_normalizer.sum_moments",
        "counters",
    ):
        assert source[name].any()
        assert not target[name].any()


def test_another_reward_starts_untrained_beside_the_copied_policy(transfer, capsys):
    source, target = transfer({"curiosity.reward": "rnd"}, {}, quiet=False)
    assert_copied(source, target, "agent.")
    assert "no multistep reward" in "".join(capsys.readouterr())


@pytest.mark.parametrize(
    ("shared", "name", "saved", "current"),
    [
        ({}, "agent.encoder", "nature", "burda"),
        ({}, "curiosity.encoder", "nature", "burda"),
        ({"curiosity.reward": "rnd"}, "curiosity.encoder", "nature", "burda"),
        ({"env": "test_envs:Cue-v0"}, "agent.encoder", "small", "icm"),
        ({}, "curiosity.blocks", 1, 2),
    ],
)
def test_another_architecture_is_rejected(transfer, tmp_path, shared, name, saved, current):
    with pytest.raises(foray.InputError, match=f"{name}: {saved} in the source run, {current} in"):
        transfer(shared | {name: saved}, shared | {name: current})
    assert not (tmp_path / "target").exists()


def test_the_last_reward_does_not_replace_the_last_action(transfer):
    shared = {"preset": "ppo", "env": "UnitControl-v0"}
    with pytest.raises(foray.InputError, match=r"agent\.sees_action"):
        transfer(shared | {"agent.sees_action": True}, shared | {"agent.sees_reward": True})


def test_encoders_with_one_activation_are_equivalent_without_images(transfer):
    shared = {"env": "test_envs:Cue-v0"}
    assert_copied(*transfer(shared, shared | {"agent.encoder": "nature"}), "agent.")


def test_a_saved_buffer_does_not_override_the_shape_that_other_kwargs_give(transfer):
    with pytest.raises(foray.InputError, match="networks differ"):
        transfer(CHANGING_BUFFERS, CHANGING_BUFFERS | {"curiosity.kwargs": {"size": 9}})


@pytest.mark.parametrize(
    ("source_env", "target_env", "message"),
    [
        ("PongNoFrameskip-v4", "QbertNoFrameskip-v4", "its actions mean noop, fire, up"),
        ("TwoByThree-v0", "ThreeByTwo-v0", "its actions are MultiDiscrete"),
        ("UnitControl-v0", "WideControl-v0", "its actions are Box"),
        ("test_envs:Coin-v0", "test_envs:ShiftedCoin-v0", "its actions are Discrete"),
    ],
)
def test_actions_that_mean_something_else_are_rejected(transfer, source_env, target_env, message):
    with pytest.raises(foray.InputError, match=message):
        transfer({"env": source_env}, {"env": target_env})


@pytest.mark.parametrize(
    ("source_env", "target_env"),
    [
        ("PongNoFrameskip-v4", "SpaceInvadersNoFrameskip-v4"),
        ("SuperMarioBros-1-1-v0", "SuperMarioBros-1-2-v0"),
    ],
)
def test_an_environment_with_the_same_actions_is_accepted(transfer, capsys, source_env, target_env):
    if "Mario" in source_env:
        pytest.importorskip("gym_super_mario_bros")
    source, target = transfer({"env": source_env}, {"env": target_env}, quiet=False)
    assert_copied(source, target, ("agent.", *MULTISTEP_WEIGHTS))
    assert "init_from" not in "".join(capsys.readouterr())


@pytest.mark.parametrize(
    ("old", "new"),
    [("test_envs:", "foreign_module:"), ("wrappers: []", "wrappers: [foreign_module:Wrapper]")],
)
def test_the_sources_modules_are_not_imported(tmp_path, monkeypatch, capsys, old, new):
    source = tmp_path / "source"
    foray.train(TINY | {"out": source}, quiet=True)
    (tmp_path / "foreign_module.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    remove_identities(source)
    config_path = source / "config.yaml"
    text = config_path.read_text().replace(old, new)
    config_path.write_text(text.replace("reward: multistep", "reward: foreign_module:Reward"))
    foray.train(TINY | {"out": tmp_path / "target", "init_from": source})
    assert "foreign_module" not in sys.modules
    assert "does not import the module foreign_module" in "".join(capsys.readouterr())
