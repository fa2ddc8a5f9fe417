"""The Ray actor that hosts a `RolloutWorker`. Importing this module does not load PyTorch."""

import os
from contextlib import suppress

import numpy as np
import ray

from cluster.ray.heartbeat import start_heartbeats
from cluster.training.run_spec import RunSpec


class RolloutActor:
    def __init__(
        self, run_spec: RunSpec, actor_index: int, env_thread_count: int, heartbeat_key: str
    ) -> None:
        import torch

        from cluster.training.builder import make_worker

        # One thread, so that rounding does not depend on the number of actors.
        torch.set_num_threads(1)
        # On shared cores the learner has priority, since it is on the critical path.
        os.nice(15)
        self._name = f"actor {actor_index}: {run_spec.config.env}"
        self._worker = make_worker(run_spec, env_thread_count)
        self._error: Exception | None = None
        start_heartbeats(heartbeat_key, run_spec.config.cluster.actor_timeout)

    def __repr__(self) -> str:
        return self._name

    def get_node_address(self) -> str:
        return ray.util.get_node_ip_address()

    def collect_rollout(
        self,
        group: int,
        restart_index: int,
        policy_version: int | None,
        weights: np.ndarray | None,
    ) -> bytes:
        from cluster.training.serialization import encode_message

        if self._error:
            raise self._error
        try:
            message = self._worker.collect_rollout(group, restart_index, policy_version, weights)
            return encode_message(message)
        except Exception as error:
            # The pool kills an actor that fails, so its queued calls must not create environments.
            self._error = error
            with suppress(Exception):
                self.close()
            raise

    def release_group(self, group: int) -> None:
        self._worker.release_group(group)

    def wait_for_release(self, _result: None) -> None:
        """Delay later calls: Ray runs this once the `release_group` that it is given returns."""

    def close(self) -> None:
        self._worker.close()
