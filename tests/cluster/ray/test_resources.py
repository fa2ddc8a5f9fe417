"""The learner's device on a cluster, and the recommendation for a batch that leaves cores idle."""

import pytest
import ray

import foray
from cluster.ray.resources import BATCH_CONFIG_GROUPS, allocate_resources, recommend_batch
from foray.cli.commands import run
from foray.config.loader import PRESETS

from paths import EXAMPLES
from runs import QUICK_SETTINGS, format_flags


@pytest.mark.parametrize(
    ("is_local", "gpu_count", "expected"),
    [(False, 1, "cuda"), (False, 0, "cpu"), (True, 0, "auto")],
)
def test_learner_that_reserves_a_gpu_must_use_it(is_local, gpu_count, expected):
    assert (
        allocate_resources(
            foray.make_config(), is_local_cluster=is_local, gpu_count=gpu_count
        ).device
        == expected
    )


@pytest.mark.parametrize(
    ("file_name", "core_count", "has_gpu", "expected"),
    [
        (None, 4, True, None),
        (None, 16, True, "--config examples/gpu-workstation.yaml"),
        (None, 128, True, "--config examples/large-cluster.yaml"),
        (None, 128, False, "raise --envs"),
        ("gpu-workstation.yaml", 16, True, None),
        ("gpu-workstation.yaml", 128, True, "--config examples/large-cluster.yaml"),
        ("large-cluster.yaml", 128, True, None),
        ("large-cluster.yaml", 1024, True, "raise --envs"),
    ],
)
def test_batch_config_is_recommended_when_most_cores_would_idle(
    file_name, core_count, has_gpu, expected
):
    config = foray.make_config(None, file_name and EXAMPLES / file_name)
    recommendation = recommend_batch(config, core_count, has_gpu=has_gpu)
    assert expected in recommendation if expected else recommendation is None


@pytest.mark.usefixtures("local_cluster")
def test_recommendation_is_printed_at_startup(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(ray, "cluster_resources", lambda: {"CPU": 64})
    argv = ["train", "ppo", *format_flags(QUICK_SETTINGS), "--steps=1", "--actors=1"]
    assert run([*argv, f"--out={tmp_path}"]) == 0
    assert "keep about 3 of 64 cores busy" in capsys.readouterr().out


@pytest.mark.parametrize(("name", "group_count"), BATCH_CONFIG_GROUPS.items())
def test_batch_configs_are_valid_for_every_preset(name, group_count):
    for preset in PRESETS:
        assert foray.make_config(preset, EXAMPLES / f"{name}.yaml").group_count == group_count
