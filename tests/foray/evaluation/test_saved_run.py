"""Loading a run's checkpoint and config for evaluation."""

import pytest

from cluster.storage import checkpoints
from curiosity.core.errors import InputError
from foray.evaluation.evaluate import evaluate
from foray.evaluation.trained_agent import load

from saved_runs import make_saved_run, remove_identities


def replace_in_file(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize("checkpoint", [None, "best"])
def test_a_checkpoint_may_be_pruned_between_listing_and_reading(tmp_path, monkeypatch, checkpoint):
    make_saved_run(tmp_path, "ppo", "test_envs:Coin-v0", scores={0: 1.0, 100: 2.0})
    read_verified = checkpoints.CheckpointStore.read_verified

    def prune_then_read(self, step):
        if step == 100:
            (tmp_path / checkpoints.get_file_name(step)).unlink()
        return read_verified(self, step)

    monkeypatch.setattr(checkpoints.CheckpointStore, "read_verified", prune_then_read)
    assert load(tmp_path, checkpoint=checkpoint).step == 0


def test_a_corrupt_checkpoint_is_never_loaded(tmp_path):
    make_saved_run(tmp_path, "ppo", "test_envs:Coin-v0", scores={0: None, 100: None})
    latest = max((tmp_path / "checkpoints").iterdir())
    latest.write_bytes(latest.read_bytes()[:-1] + b"x")
    with pytest.warns(UserWarning, match=r"step-0+100\.safetensors"):
        assert load(tmp_path).step == 0
    with pytest.raises(InputError, match=r"step-0+100\.safetensors"):
        load(tmp_path, checkpoint=100)
    with pytest.raises(InputError, match=r"best.*episode"):
        load(tmp_path, checkpoint="best")


def test_a_run_loads_without_its_gpu_or_reward_but_not_with_another_model(tmp_path):
    make_saved_run(tmp_path, "multistep", "test_envs:Coin-v0")
    expected = evaluate(tmp_path, episodes=3)
    remove_identities(tmp_path)
    replace_in_file(tmp_path / "config.yaml", "reward: multistep", "reward: elsewhere:Reward")
    replace_in_file(tmp_path / "config.yaml", "device: auto", "device: cuda")
    assert evaluate(tmp_path, episodes=3) == expected
    replace_in_file(tmp_path / "config.yaml", "lstm: 0", "lstm: 8")
    with pytest.raises(InputError, match=r"networks differ.*lstm"):
        evaluate(tmp_path)
