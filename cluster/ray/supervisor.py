"""The Ray backend: start a learner actor, and restart it if it dies."""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import ray
from ray.util.metrics import Gauge
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from cluster.monitoring.prometheus import PrometheusExporter
from cluster.ray.actor_pool import CLOSE_TIMEOUT_SECONDS
from cluster.ray.learner_actor import LearnerActor
from cluster.ray.resources import (
    MALLOC_ENV_VARS,
    WAIT_LOG_INTERVAL_SECONDS,
    ResourceAllocation,
    allocate_resources,
    format_resource_shortage,
    recommend_batch,
)
from cluster.training.controller import RunController
from curiosity.core.errors import InputError, RunError, require

MAX_RESTARTS_WITHOUT_PROGRESS = 3


class _StopRequestedError(Exception):
    """A stop was requested while there was no unsaved progress."""


class Supervisor:
    def __init__(self, controller: RunController) -> None:
        self._controller, self.run_spec = controller, controller.run_spec
        self.recorder, self.callback = controller.recorder, controller.callback
        self.control_flags = controller.control_flags
        self._has_started = False

    def run(self, *, is_local_cluster: bool) -> None:
        """Train until the run finishes or is stopped. Restart a dead learner from a checkpoint."""
        allocation = self._allocate_resources(is_local_cluster)
        restarts_without_progress, last_checkpoint = 0, None
        while not self.control_flags.stop_requested:
            learner = self._start_learner(allocation)
            try:
                self._run_learner(learner, allocation)
                return
            except _StopRequestedError:
                return
            except ray.exceptions.RayTaskError as error:
                if isinstance(error.cause, RunError | InputError):
                    raise error.cause from None
                raise RunError(f"The learner failed:\n{error}") from None
            except ray.exceptions.RayError as error:
                if self.recorder.checkpoint is not last_checkpoint:
                    restarts_without_progress, last_checkpoint = 0, self.recorder.checkpoint
                restarts_without_progress += 1
                if restarts_without_progress > MAX_RESTARTS_WITHOUT_PROGRESS:
                    raise RunError(
                        f"The learner died {restarts_without_progress} consecutive times:\n{error}"
                    ) from None
                self.recorder.counters.learner_restarts += 1
                self.recorder.restore_last_checkpoint()
                step = self.recorder.counters.step
                self.callback.on_log_message(f"The learner died. Restarting from step {step:,}.")
            finally:
                self._close_learner(learner)

    def _close_learner(self, learner: Any) -> None:
        try:
            if self._has_started:
                ray.wait([learner.close.remote()], timeout=CLOSE_TIMEOUT_SECONDS + 5)
        finally:
            self._has_started = False
            ray.kill(learner)

    def _allocate_resources(self, is_local_cluster: bool) -> ResourceAllocation:
        config, resources = self.run_spec.config, ray.cluster_resources()
        allocation = allocate_resources(
            config, is_local_cluster=is_local_cluster, gpu_count=resources.get("GPU", 0)
        )
        require(
            allocation.uses_gpu or config.learner.device != "cuda",
            "learner.device is cuda, but the cluster has no GPU. Use auto or cpu.",
        )
        if advice := recommend_batch(
            config, int(resources.get("CPU", 0)), has_gpu=allocation.uses_gpu
        ):
            self.callback.on_log_message(advice)
        return allocation

    def _start_learner(self, allocation: ResourceAllocation) -> Any:
        # A CPU learner runs on the driver's node, which is not preempted or scaled down.
        node_id = ray.get_runtime_context().get_node_id()
        affinity = NodeAffinitySchedulingStrategy(node_id, soft=False)
        gpu_fraction = self.run_spec.config.cluster.gpu_share or 1
        placement = (
            {"num_gpus": gpu_fraction} if allocation.uses_gpu else {"scheduling_strategy": affinity}
        )
        options = {"num_cpus": 0, "runtime_env": {"env_vars": MALLOC_ENV_VARS}, **placement}
        actor_class: Any = ray.remote(LearnerActor).options(**options)
        return actor_class.remote(f"learner: {self.run_spec.config.env}")

    def _run_learner(self, learner: Any, allocation: ResourceAllocation) -> None:
        self._wait_for_placement(learner, allocation)
        checkpoints = self.recorder.checkpoint, self._controller.source_checkpoint
        submit = partial(self._submit_call, learner)
        device = submit("start", self.run_spec, allocation, *checkpoints)()
        self._has_started = True
        self._controller.run(
            submit, device, PrometheusExporter(self.recorder.name, Gauge).export_status
        )

    def _wait_for_placement(self, learner: Any, allocation: ResourceAllocation) -> None:
        ready_future, start_time = learner.__ray_ready__.remote(), time.monotonic()
        timeout = self.run_spec.config.cluster.placement_timeout
        # A CPU learner reserves no resources, so only a GPU learner can time out.
        interval = min(timeout, WAIT_LOG_INTERVAL_SECONDS) if allocation.uses_gpu else math.inf
        while not self._wait_for_future(ready_future, interval):
            shortage = format_resource_shortage("GPU")
            if time.monotonic() - start_time > timeout:
                raise RunError(f"The learner could not be scheduled in {timeout:g} s. {shortage}")
            self.callback.on_log_message(f"Waiting for the learner. {shortage}")

    def _submit_call(self, learner: Any, method: str, *arguments: Any) -> Callable[[], Any]:
        future = getattr(learner, method).options(name=f"learner {method}").remote(*arguments)

        def get_result() -> Any:
            self._wait_for_future(future, math.inf)
            return ray.get(future)

        return get_result

    def _wait_for_future(self, future: ray.ObjectRef, timeout: float) -> bool:
        """Return whether `future` became ready within `timeout` seconds."""
        deadline, recorder = time.monotonic() + timeout, self.recorder
        while not ray.wait([future], timeout=0.1)[0]:
            has_unsaved_steps = recorder.checkpoint and not recorder.is_saved(
                recorder.counters.step
            )
            if self.control_flags.stop_requested and not has_unsaved_steps:
                raise _StopRequestedError
            if time.monotonic() > deadline:
                return False
        return True
