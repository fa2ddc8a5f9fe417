"""Thread counts change rounding, so they follow the machine and never the actor count."""

import pytest
import torch

import foray
from cluster.ray.rollout_actor import RolloutActor
from cluster.training.rollout_source import LocalRolloutSource
from cluster.training.run_spec import make_run_spec
from cluster.training.threads import count_usable_cores
from cluster.training.trainer import Trainer

from runs import QUICK_SETTINGS


@pytest.fixture
def set_machine(tmp_path, monkeypatch):
    def set_limits(affinity_count, physical_count, cgroup_quota=None):
        monkeypatch.setattr("os.process_cpu_count", lambda: affinity_count)
        monkeypatch.setattr("psutil.cpu_count", lambda logical: physical_count)
        monkeypatch.setattr("cluster.training.threads.CPU_QUOTA_PATH", tmp_path / "cpu.max")
        if cgroup_quota:
            (tmp_path / "cpu.max").write_text(f"{cgroup_quota} 100000\n")

    return set_limits


@pytest.fixture
def thread_counts(monkeypatch):
    """Record the arguments of `torch.set_num_threads` instead of applying them."""
    counts = []
    monkeypatch.setattr(torch, "set_num_threads", counts.append)
    return counts


@pytest.mark.parametrize(
    ("limits", "expected"),
    [((3, 8), 3), ((16, 8), 8), ((16, 8, "max"), 8), ((16, 8, 250_000), 2), ((16, 8, 50_000), 1)],
)
def test_usable_cores_respect_affinity_physical_cores_and_quota(set_machine, limits, expected):
    set_machine(*limits)
    assert count_usable_cores() == expected


@pytest.mark.parametrize("actor_count", [1, 2])
def test_thread_counts_do_not_depend_on_actor_count(
    set_machine, thread_counts, monkeypatch, actor_count
):
    set_machine(12, 12)
    monkeypatch.setattr("os.nice", lambda _: None)
    monkeypatch.setattr("cluster.ray.rollout_actor.start_heartbeats", lambda *_: None)
    settings = QUICK_SETTINGS | {"learner.threads": None, "actors": actor_count}
    run_spec = make_run_spec(foray.make_config("ppo", **settings))
    Trainer(run_spec, "cpu", LocalRolloutSource)
    RolloutActor(run_spec, 0, env_thread_count=12 // actor_count, heartbeat_key="")
    assert thread_counts == [6, 1]
