"""The rollout actors of a run, and the assignment of environment groups to them."""

import math
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import ray

from cluster.ray.heartbeat import HEARTBEATS_PER_TIMEOUT, pop_heartbeat
from cluster.ray.resources import (
    MALLOC_ENV_VARS,
    WAIT_LOG_INTERVAL_SECONDS,
    ResourceAllocation,
    format_resource_shortage,
)
from cluster.ray.rollout_actor import RolloutActor
from cluster.training.run_spec import RunSpec
from curiosity.core.errors import RunError

MAX_FAILED_STARTS_PER_ACTOR = 3
# How long the first assignment waits for more actors after the latest one has started.
START_TIMEOUT_SECONDS = 120
CLOSE_TIMEOUT_SECONDS = 30


@dataclass(eq=False)
class ActorRecord:
    index: int
    handle: Any
    start_future: ray.ObjectRef | None
    """None once the actor has been scheduled and constructed."""
    heartbeat_key: str
    groups: list[int] = field(default_factory=list)
    node_address: str | None = None
    last_response_time: float = 0.0
    """The time of its latest rollout or heartbeat."""
    heartbeat_poll_time: float = 0.0


class RolloutActorPool:
    """Assigns groups evenly to the ready actors, moving as few groups as possible.

    A group that moves restarts its episodes, which changes the seeded result. So with
    `rollout.order=ordered`, groups move only after an actor has failed or a node has joined.
    """

    def __init__(self, run_spec: RunSpec, allocation: ResourceAllocation) -> None:
        self._run_spec, self._config, self._allocation = run_spec, run_spec.config, allocation
        self.sender = ThreadPoolExecutor(1, "sender")
        """Sends weights and actor calls in submission order, off the training thread."""
        self.log_messages = run_spec.log_messages
        """Since the previous `SourceStatus`, as is `restart_count`."""
        self.restart_count = 0
        self.actor_by_group: dict[int, ActorRecord] = {}
        # Read as late as possible: the actors of a run that has just ended release CPUs slowly.
        free_cpu_count = int(ray.available_resources().get("CPU", 0))
        self._schedulable_count = min(allocation.actor_count, free_cpu_count)
        self._initial_cpu_count = self._assigned_cpu_count = _count_cluster_cpus()
        self._can_move_groups = self._config.rollout.order == "arrival"
        self._has_assigned_groups = False
        self._checked_actor_count = self._logged_actor_count = self._failed_start_count = 0
        self.actors = [self._start_actor(index) for index in range(allocation.actor_count)]
        self._wait_start_time = self._wait_log_time = time.monotonic()
        self._start_deadline = math.inf

    @property
    def active_actors(self) -> list[ActorRecord]:
        """The actors that have groups."""
        return [actor for actor in self.actors if actor.groups]

    def has_timed_out(self, actor: ActorRecord, send_time: float) -> bool:
        """Return whether no environment call has returned for `cluster.actor_timeout` seconds."""
        now, timeout = time.monotonic(), self._config.cluster.actor_timeout
        last_response_time = max(send_time, actor.last_response_time)
        poll_time = max(last_response_time, actor.heartbeat_poll_time)
        is_overdue = now - last_response_time > timeout
        if is_overdue or now - poll_time > timeout / HEARTBEATS_PER_TIMEOUT:
            actor.heartbeat_poll_time = now
            if pop_heartbeat(actor.heartbeat_key):
                actor.last_response_time = now
                return False
        return is_overdue

    def replace_actor(self, actor: ActorRecord) -> list[int]:
        """Kill `actor`, start another with its index, and return its groups, now unassigned."""
        _kill_actor(actor)
        self._can_move_groups |= bool(actor.groups)
        self.actors[actor.index] = self._start_actor(actor.index)
        self.restart_count += 1
        for group in actor.groups:
            del self.actor_by_group[group]
        return actor.groups

    def close(self) -> None:
        """Close the actors' environments, and kill the actors."""
        self.sender.shutdown(cancel_futures=True)
        if futures := [actor.handle.close.remote() for actor in self.active_actors]:
            ray.wait(futures, num_returns=len(futures), timeout=CLOSE_TIMEOUT_SECONDS)
        for actor in self.actors:
            _kill_actor(actor)

    def rebalance_groups(self) -> list[int]:
        """Assign every group to a ready actor, and return those that moved between actors."""
        self._register_ready_actors()
        ready_actors = [actor for actor in self.actors if actor.start_future is None]
        ready_count = len(ready_actors)
        if ready_actors and not self._has_assigned_groups:
            self._has_assigned_groups = self._is_startup_over(ready_count)
        if not (ready_actors and self._has_assigned_groups):
            self._report_wait(ready_count)
            return []
        self._wait_start_time = self._wait_log_time = time.monotonic()
        if len(self.actor_by_group) < self._config.group_count:
            for group in sorted(set(range(self._config.group_count)) - self.actor_by_group.keys()):
                self._assign_group(group, min(ready_actors, key=_count_groups))
        is_newly_ready = ready_count > self._checked_actor_count
        if not self._can_move_groups and is_newly_ready and ready_count > len(self.active_actors):
            self._checked_actor_count = ready_count
            self._handle_late_actor()
        moved_groups = self._move_groups(ready_actors) if self._can_move_groups else []
        if self._logged_actor_count != (active_count := len(self.active_actors)):
            self._logged_actor_count = active_count
            self.log_messages.append(f"Acting on {active_count} of {len(self.actors)} actors.")
        return moved_groups

    def _start_actor(self, index: int) -> ActorRecord:
        options = {"num_cpus": 1, "runtime_env": {"env_vars": MALLOC_ENV_VARS}}
        actor_class: Any = ray.remote(RolloutActor).options(**options)
        heartbeat_key, thread_count = uuid.uuid4().hex, self._allocation.env_thread_count
        handle = actor_class.remote(self._run_spec, index, thread_count, heartbeat_key)
        return ActorRecord(index, handle, handle.get_node_address.remote(), heartbeat_key)

    def _is_startup_over(self, ready_count: int) -> bool:
        """Wait for the actors that have a CPU, or for all of them if nodes are being added."""
        self._assigned_cpu_count = _count_cluster_cpus()
        is_growing = self._assigned_cpu_count > self._initial_cpu_count
        expected_count = len(self.actors) if is_growing else self._schedulable_count
        return ready_count >= expected_count or time.monotonic() > self._start_deadline

    def _handle_late_actor(self) -> None:
        """Allow moves only to a new node: an autoscaler adds it late, and it is billed if idle."""
        self._can_move_groups = _count_cluster_cpus() > self._assigned_cpu_count
        self.log_messages.append(
            "A node has joined. The groups that move to it restart their episodes, so this run "
            "will differ from others with its seed."
            if self._can_move_groups
            else "An actor started late and stays idle, because moving a group would change the "
            "seeded result. Stop and resume the run to use it, or set rollout.order to arrival."
        )

    def _move_groups(self, actors: list[ActorRecord]) -> list[int]:
        """Move groups until the actors' counts differ by at most one, and return those moved."""
        moved_groups: list[int] = []
        while True:
            source, target = max(actors, key=_count_groups), min(actors, key=_count_groups)
            if len(source.groups) <= len(target.groups) + 1:
                return moved_groups
            moved_groups.append(group := source.groups.pop())
            self.sender.submit(self._release_group, group, source, target)
            self._assign_group(group, target)

    def _release_group(self, group: int, source: ActorRecord, target: ActorRecord) -> None:
        release_future = source.handle.release_group.remote(group)
        # Two environment instances must never have the same index at once.
        if self._run_spec.env_factory.config.index_kwarg:
            target.handle.wait_for_release.remote(release_future)

    def _assign_group(self, group: int, actor: ActorRecord) -> None:
        actor.groups.append(group)
        self.actor_by_group[group] = actor

    def _register_ready_actors(self) -> None:
        pending = {actor.start_future: actor for actor in self.actors if actor.start_future}
        if not pending:
            return
        for future in ray.wait(list(pending), num_returns=len(pending), timeout=0)[0]:
            actor = pending[future]
            try:
                actor.node_address = ray.get(future)
            except ray.exceptions.RayError as error:
                self._failed_start_count += 1
                count = self._failed_start_count
                if count > MAX_FAILED_STARTS_PER_ACTOR * len(self.actors):
                    raise RunError(
                        f"Actors failed to start {count} consecutive times:\n{error}"
                    ) from None
                self.replace_actor(actor)
            else:
                actor.start_future, self._failed_start_count = None, 0
                self._start_deadline = time.monotonic() + START_TIMEOUT_SECONDS

    def _report_wait(self, ready_count: int) -> None:
        """Log the wait periodically, and raise once it exceeds `cluster.placement_timeout`."""
        now = time.monotonic()
        wait_seconds = now - self._wait_start_time
        # A run that has had actors waits indefinitely for their replacements.
        has_had_actors = ready_count or self._has_assigned_groups
        if not has_had_actors and wait_seconds > self._config.cluster.placement_timeout:
            shortage = format_resource_shortage("CPU")
            raise RunError(f"No actor could be scheduled in {wait_seconds:.0f} s. {shortage}")
        if now - self._wait_log_time > WAIT_LOG_INTERVAL_SECONDS:
            self._wait_log_time = now
            self.log_messages.append(
                f"Waiting for actors: {ready_count} are ready. {format_resource_shortage('CPU')}"
            )


def _kill_actor(actor: ActorRecord) -> None:
    ray.kill(actor.handle)
    pop_heartbeat(actor.heartbeat_key)


def _count_cluster_cpus() -> int:
    return int(ray.cluster_resources().get("CPU", 0))


def _count_groups(actor: ActorRecord) -> int:
    return len(actor.groups)
