"""`RayRolloutSource`, mostly with a fake actor that responds in an order that the test sets."""

import threading
from concurrent.futures import Executor, Future
from contextlib import closing
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import foray
from cluster.monitoring.throughput import compute_wait_fractions
from cluster.ray.actor_pool import ActorRecord, RolloutActorPool
from cluster.ray.request_queue import RayRolloutSource, satisfies_lag_limit
from cluster.ray.resources import ResourceAllocation
from cluster.training import prefetcher
from cluster.training.builder import make_worker
from cluster.training.rollout_source import SourceContext
from cluster.training.run_spec import make_run_spec
from cluster.training.serialization import encode_message
from cluster.training.trainer import Trainer
from curiosity.core.device import DeviceContext
from curiosity.models.weights import flatten_weights

from runs import QUICK_SETTINGS

GROUP_COUNT, STEPS_PER_ROLLOUT, ROLLOUT_SECONDS = 4, 32, 0.25


class InlineExecutor(Executor):
    def submit(self, function, *arguments):
        future = Future()
        future.set_result(function(*arguments))
        return future


class FakeActorPool:
    """One in-process actor. With `is_manual`, a response is pending until `respond` is called."""

    def __init__(self, run_spec, *, is_manual=False):
        self.sender, self._is_manual = InlineExecutor(), is_manual
        self.worker, self._pending = make_worker(run_spec, 1), []
        method = SimpleNamespace(options=lambda name: SimpleNamespace(remote=self._collect_rollout))
        groups = list(range(GROUP_COUNT))
        actor = ActorRecord(0, SimpleNamespace(collect_rollout=method), None, "", groups)
        self.actors = self.active_actors = [actor]
        self.actor_by_group = dict.fromkeys(groups, actor)
        self.restart_count, self.log_messages = 0, []

    def _collect_rollout(self, group, *arguments):
        message = replace(self.worker.collect_rollout(group, *arguments), seconds=ROLLOUT_SECONDS)
        future = Future()
        self._pending.append((group, partial(future.set_result, encode_message(message))))
        if not self._is_manual:
            self.respond(group)
        return SimpleNamespace(future=lambda: future)

    def respond(self, *groups):
        for group in groups:
            index = [pending_group for pending_group, _ in self._pending].index(group)
            self._pending.pop(index)[1]()

    def rebalance_groups(self):
        return []

    def has_timed_out(self, actor, send_time):
        return False

    def close(self):
        self.worker.close()


@pytest.fixture(autouse=True)
def no_object_store(monkeypatch):
    """Pass weights by value: `ray.put` would start a Ray cluster with default settings."""
    monkeypatch.setattr("ray.put", lambda value: value)


@pytest.fixture
def inline_decoding(monkeypatch):
    monkeypatch.setattr(prefetcher, "ThreadPoolExecutor", lambda *_: InlineExecutor())


def make_four_group_spec(order, **overrides):
    rollout = {"group_size": 2, "groups_per_update": 2, "lag": 2, "order": order}
    return make_run_spec(foray.make_config("ppo", **QUICK_SETTINGS | overrides, rollout=rollout))


def start_manual_source(order):
    """Request a rollout of each group. Return the pool, and a function that tries an update."""
    run_spec = make_four_group_spec(order)
    pool = FakeActorPool(run_spec, is_manual=True)
    context = SourceContext(run_spec, DeviceContext.from_config(), [1] * GROUP_COUNT, np.empty)
    source, weights = RayRolloutSource(pool, context), flatten_weights(pool.worker.agent)
    policy_version = 0
    source.publish_weights(policy_version, weights)
    source.request_rollouts(range(GROUP_COUNT))

    def consume_groups():
        nonlocal policy_version
        if groups := [rollout.group for rollout in source.get_rollouts(2, timeout=0)]:
            policy_version += 1
            source.publish_weights(policy_version, weights)
            source.request_rollouts(groups)
        return groups

    return pool, consume_groups


def run_until_step(trainer, step):
    updates = []
    with closing(trainer.source):
        while trainer.learner.steps < step:
            updates += trainer.run_updates(step).updates
    return updates


def test_lag_limit_requires_a_slot_for_every_pending_rollout():
    assert satisfies_lag_limit([1, 1, 2], rollouts_per_update=2)
    assert not satisfies_lag_limit([1, 1, 1], rollouts_per_update=2)
    assert not satisfies_lag_limit([0, 5], rollouts_per_update=2)


@pytest.mark.usefixtures("inline_decoding")
def test_arrival_order_waits_for_a_straggler_only_at_the_lag_limit():
    pool, consume_groups = start_manual_source("arrival")
    pool.respond(1, 2)
    assert consume_groups() == [1, 2]
    pool.respond(3, 1)
    assert consume_groups() == [3, 1]
    # Group 0's rollout is now `rollout.lag` updates old, so the next update must include it.
    pool.respond(2, 3, 1)
    assert consume_groups() == []
    pool.respond(0)
    assert consume_groups() == [0, 2]


@pytest.mark.usefixtures("inline_decoding")
def test_ordered_rollouts_are_consumed_in_request_order():
    pool, consume_groups = start_manual_source("ordered")
    pool.respond(3, 2, 1)
    assert consume_groups() == []
    pool.respond(0)
    assert [consume_groups(), consume_groups()] == [[0, 1], [2, 3]]


@pytest.mark.usefixtures("inline_decoding")
def test_slow_learner_limits_collection_and_policy_lag(tmp_path):
    """The actor responds to each request at once, so the learner is always the slower side."""
    counter_path = tmp_path / "steps"
    env_settings = {"env": "test_envs:Counted-v0", "emulator.kwargs": {"path": str(counter_path)}}
    run_spec = make_four_group_spec("arrival", **env_settings)
    counter_path.unlink()
    trainer = Trainer(run_spec, "cpu", partial(RayRolloutSource, FakeActorPool(run_spec)))
    updates = run_until_step(trainer, 512)
    # Beyond the trained steps: only the warm-up, and one pending rollout per group.
    extra_steps = QUICK_SETTINGS["emulator.warmup_steps"] + GROUP_COUNT * STEPS_PER_ROLLOUT
    assert counter_path.stat().st_size == 512 + extra_steps
    assert 0 < max(update.metrics["policy_lag"] for update in updates) <= 2
    slow_updates = [replace(update, seconds=10 * ROLLOUT_SECONDS) for update in updates]
    assert compute_wait_fractions(slow_updates)["actors_waiting"] == pytest.approx(0.8)


@pytest.mark.usefixtures("local_cluster")
def test_decoding_and_weight_export_run_off_the_training_thread(monkeypatch):
    threads_by_function = {}

    def record_threads(owner, name):
        function = getattr(owner, name)

        def call_and_record(*arguments):
            threads_by_function.setdefault(name, set()).add(threading.current_thread())
            return function(*arguments)

        monkeypatch.setattr(owner, name, call_and_record)

    record_threads(prefetcher, "decode_message")
    record_threads(DeviceContext, "to_host")
    run_spec = make_four_group_spec("ordered")
    pool = RolloutActorPool(run_spec, ResourceAllocation(1, 1, uses_gpu=False, device="cpu"))
    run_until_step(Trainer(run_spec, "cpu", partial(RayRolloutSource, pool)), 128)
    assert threads_by_function.keys() == {"decode_message", "to_host"}
    assert threading.current_thread() not in set.union(*threads_by_function.values())
