"""The `RolloutSource` of Ray actors. Its queue of requests bounds both memory and policy lag."""

import time
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass

import numpy as np
import ray
import torch

from cluster.ray.actor_pool import ActorRecord, RolloutActorPool
from cluster.training.prefetcher import RolloutPrefetcher
from cluster.training.rollout_source import DecodedRollout, SourceContext, SourceStatus
from cluster.training.serialization import CorruptMessageError
from curiosity.core.errors import InputError, NonFiniteError, RunError

POLL_SECONDS = 0.05
MAX_CONSECUTIVE_FAILURES = 3
# A group's failure count is reset after this many successful rollouts.
FAILURE_RESET_ROLLOUTS = 20


@dataclass(frozen=True)
class _Policy:
    version: int | None = None
    """None requests random actions."""
    weights: Future[ray.ObjectRef] | None = None


@dataclass(eq=False)
class _RolloutRequest:
    group: int
    policy: _Policy
    actor: ActorRecord | None = None
    """None while the group has no actor."""
    future: Future[DecodedRollout] | None = None
    """Set only while the request is in flight."""
    send_time: float = 0.0
    rollout: DecodedRollout | None = None


def satisfies_lag_limit(remaining_updates: list[int], rollouts_per_update: int) -> bool:
    """Return whether every pending rollout can be consumed before it exceeds `rollout.lag`.

    `remaining_updates` has one entry per pending rollout, in ascending order.
    """
    return all(
        index < updates * rollouts_per_update for index, updates in enumerate(remaining_updates)
    )


class RayRolloutSource:
    """An actor whose request fails or times out is replaced, and its groups restart elsewhere."""

    def __init__(self, pool: RolloutActorPool, context: SourceContext) -> None:
        self._pool, self._context, self._config = pool, context, context.run_spec.config
        self._prefetcher = RolloutPrefetcher(context.device_context)
        self._policy = _Policy()
        self._requests: list[_RolloutRequest] = []
        self._failure_counts: Counter[int] = Counter()
        self._success_counts: Counter[int] = Counter()

    def publish_weights(self, policy_version: int, weights: torch.Tensor) -> None:
        to_host = self._context.device_context.to_host
        weights_future = self._pool.sender.submit(lambda: ray.put(to_host(weights)))
        self._policy = _Policy(policy_version, weights_future)

    def request_rollouts(self, groups: Iterable[int]) -> None:
        self._requests += [_RolloutRequest(group, self._policy) for group in groups]
        self._send_requests()

    def get_rollouts(self, count: int, timeout: float) -> list[DecodedRollout]:
        deadline, poll_timeout = time.monotonic() + timeout, 0.0
        while True:
            self._poll(poll_timeout)
            if (selected := self._select_requests(count)) or time.monotonic() > deadline:
                consumed = set(selected)
                self._requests = [request for request in self._requests if request not in consumed]
                return [request.rollout for request in selected if request.rollout]
            poll_timeout = POLL_SECONDS

    def get_active_actors(self) -> list[int]:
        return [actor.index for actor in self._pool.active_actors]

    def get_status(self) -> SourceStatus:
        pool = self._pool
        actors = [(actor.node_address, sorted(actor.groups)) for actor in pool.actors]
        status = SourceStatus(actors, pool.restart_count, pool.log_messages)
        pool.restart_count, pool.log_messages = 0, []
        return status

    def close(self) -> None:
        self._pool.close()
        self._prefetcher.close()

    def _select_requests(self, count: int) -> list[_RolloutRequest]:
        """Return the `count` requests that the next update consumes, or none if it must wait."""
        rollout_config, version = self._config.rollout, self._policy.version
        if rollout_config.order == "ordered" or version is None:
            oldest = self._requests[:count]
            return oldest if all(request.rollout for request in oldest) else []
        requests = sorted(self._requests, key=lambda request: request.policy.version or 0)
        ready = [request for request in requests if request.rollout][:count]
        consumed = set(ready)
        remaining_updates = [
            (request.policy.version or 0) + rollout_config.lag - version
            for request in requests
            if request not in consumed
        ]
        can_update = len(ready) == count and satisfies_lag_limit(remaining_updates, count)
        return ready if can_update else []

    def _send_requests(self) -> None:
        for request in self._requests:
            if request.actor is None and (actor := self._pool.actor_by_group.get(request.group)):
                group, is_warmup = request.group, request.policy.version is None
                request.actor, request.send_time = actor, time.monotonic()
                restart_index = 0 if is_warmup else self._context.restart_counts[group]
                call_future = self._pool.sender.submit(
                    self._call_actor, actor, group, restart_index, request.policy
                )
                allocate = np.empty if is_warmup else self._context.allocate
                request.future = self._prefetcher.prefetch(
                    call_future, group, actor.index, allocate
                )

    def _call_actor(
        self, actor: ActorRecord, group: int, restart_index: int, policy: _Policy
    ) -> Future[bytes]:
        # The dashboard shows a call's name beside the actor that runs it.
        method = actor.handle.collect_rollout.options(name=f"{self._config.env} group {group}")
        weights = policy.weights and policy.weights.result()
        return method.remote(group, restart_index, policy.version, weights).future()

    def _poll(self, timeout: float) -> None:
        self._restart_groups(self._pool.rebalance_groups())
        self._send_requests()
        in_flight = {request.future: request for request in self._requests if request.future}
        if not in_flight:
            time.sleep(timeout)
            return
        done = wait(in_flight, timeout, FIRST_COMPLETED).done
        # Iterate in send order, so that an actor's first failure is the one reported.
        for future, request in in_flight.items():
            if request.future is future and future in done:
                self._receive_rollout(request, future)
        actor_timeout = self._config.cluster.actor_timeout
        for request in in_flight.values():
            actor = request.actor
            if request.future and actor and self._pool.has_timed_out(actor, request.send_time):
                reason = f"No environment step within cluster.actor_timeout={actor_timeout:g} s."
                self._handle_failure(request, reason)

    def _receive_rollout(self, request: _RolloutRequest, future: Future[DecodedRollout]) -> None:
        assert request.actor
        try:
            request.rollout, request.future = future.result(), None
        except (NonFiniteError, InputError) as error:
            error_class = NonFiniteError if isinstance(error, NonFiniteError) else RunError
            raise error_class(f"Group {request.group}: {getattr(error, 'cause', error)}") from None
        except (ray.exceptions.RayError, CorruptMessageError) as error:
            self._handle_failure(request, str(error))
        else:
            request.actor.last_response_time = time.monotonic()
            self._success_counts[request.group] += 1

    def _handle_failure(self, request: _RolloutRequest, reason: str) -> None:
        assert request.actor
        group = request.group
        if self._success_counts.pop(group, 0) >= FAILURE_RESET_ROLLOUTS:
            self._failure_counts[group] = 0
        self._failure_counts[group] += 1
        if (count := self._failure_counts[group]) > MAX_CONSECUTIVE_FAILURES:
            raise RunError(f"Group {group} failed {count} consecutive times:\n{reason}")
        self._pool.log_messages.append(f"Replacing actor {request.actor.index}: {reason.strip()}")
        self._restart_groups(self._pool.replace_actor(request.actor))

    def _restart_groups(self, groups: list[int]) -> None:
        """Requeue the unconsumed requests of `groups`, whose environments were lost."""
        for group in set(groups):
            self._context.restart_counts[group] += self._policy.version is not None
        for request in self._requests:
            if request.group in groups:
                request.policy = self._policy
                request.actor = request.future = request.rollout = None
